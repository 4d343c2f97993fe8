"""The register table as Markdown. `python -m npu.dialects.ane.manual` prints the end of docs/ane.md."""

from npu.dialects.ane.registers import BLOCKS, HEADER, Field


def _row(field: Field) -> str:
    name = f"`{field.name}`" + f"[{field.count}]" * (field.count > 1) + " †" * field.ours
    bits = f"{field.low}" if field.low == field.high else f"{field.low}-{field.high}"
    meaning = "; ".join(filter(None, [field.meaning, "in bytes" * field.in_bytes]))
    return f"| {field.address % HEADER:#04x} | {bits} | {name} | {field.usual:#x} | {meaning} |"


def register_tables() -> str:
    lines = []
    for block in BLOCKS:
        place = "Offset" if block.address == HEADER else "Register"
        lines += [f"### {block.title}", "", f"| {place} | Bits | Field | Usual | Meaning |", "|---|---|---|---|---|"]
        lines += [*map(_row, block.fields), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(register_tables(), end="")
