"""NKI 0.6.0 source for a kernel, and a script that times candidates on a device."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from textwrap import wrap
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from npu.compiler.storage.arrays import serialize_arrays
from npu.dialects import facts
from npu.dialects.index import Index
from npu.dialects.ir import entry, functions
from npu.dialects.nki import Activation, DmaCopy, DmaTranspose, Filling, Indirect, NcMatmul, RangeSelect, TensorCopy
from npu.dialects.nki.kernel import kernel_op
from npu.dialects.nki.listing import kernel_id
from npu.dialects.nki.program import (
    Branch,
    BufferSlice,
    Issue,
    Kernel,
    KernelBuffer,
    Loop,
    Ramp,
    Span,
    Stage,
    Statement,
    count_name,
    format_index,
    hbm_bytes,
    statements_of,
)
from npu.dialects.nki.tiles import HBM
from npu.dialects.nn import constant_value
from npu.dialects.target import target_of
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import BOOL, DType

_WIDTH, _INDENT = 120, "    "
_IMPORTS = ["import nki", "import nki.isa as nisa", "import nki.language as nl"]
_LEGEND = (
    "Loops: bb is a batch; ii and jj are blocks of rows and columns; mm is a tile of rows; nn and kk are the tiles "
    "of a product; gg, tt and uu are those of a transpose. An index taken modulo n picks one of n buffers."
)
_NOT_NATIVE = (
    "This chip has no float8_e4m3fn. AWS's compiler reads it as float8_e4m3, whose largest value is 240 and not 448, "
    "if given --experimental-unsafe-fp8e4m3fn-as-fp8e4m3."
)
_RARER_LOOPS = {
    "cc": " Each round of cc has a core of its own.",
    "hh": " Each round of hh has its own part of PSUM.",
    "pp": " The pieces pp let a transpose start early.",
    "vv": " In vv, DMA and then the Tensor engine take their shares of a transpose.",
}


def nki_files(module: ModuleOp) -> dict[str, str | bytes]:
    """The winner as `kernel.py`, the runners-up beside it, and any weights under the names of their arguments."""
    main = entry(module)
    names = {x: "kernel.py" if x is main else f"{x.sym_name.data}.py" for x in (main, *functions(module))}
    names = {function: name for function, name in names.items() if name.removesuffix(".py").isidentifier()}
    kernels = {name: kernel_op(x).kernel for x, name in names.items() if x is main or name.startswith("rival")}
    script = Path(__file__).with_name("nki_timer.py.txt").read_text(encoding="utf-8")
    settings = {
        "TARGET": repr(f"trn{target_of(module, TrainiumChip).generation - 1}"),
        "CANDIDATES": repr({kernel_id(kernel): name for name, kernel in kernels.items()}),
        "CORES": repr({kernel_id(kernel): kernel.cores for kernel in kernels.values()}),
        "ROWS": repr(_fewest_rows(kernel_op(main).kernel)),
        "ARGUMENTS": repr([(x.name, x.shape, x.dtype.name) for x in kernel_op(main).kernel.arguments]),
    }
    for key, text in settings.items():
        script = script.replace(f"{key} = ...", f"{key} = {text}")
    call = kernel_op(main)
    constants = zip(call.kernel.arguments, map(constant_value, call.operands), strict=True)
    weights = {x.name: value.array().astype(x.dtype).reshape(x.shape) for x, value in constants if value is not None}
    sources = {name: source_of(module, function) for function, name in reversed(names.items())}
    return {**sources, "time_on_device.py": script, **({"weights.npz": serialize_arrays(weights)} if weights else {})}


def _fewest_rows(kernel: Kernel) -> int:
    """Of the matrices whose rows it numbers, or else 1."""
    issues = (x for stage in kernel.stages for x in statements_of(stage.body) if isinstance(x, Issue))
    views = (view for x in issues if isinstance(x.instruction, Indirect) for view in (x.dst, *x.reads))
    return min((view.buffer.shape[0] for view in views if view.buffer.memory == HBM), default=1)


def kernel_file(module: ModuleOp) -> dict[str, bytes]:
    return {"kernel.py": source_of(module, entry(module)).encode()}


def source_of(module: ModuleOp, function: FuncOp) -> str:
    chip, kernel = target_of(module, TrainiumChip), kernel_op(function).kernel
    name = kernel_id(kernel)
    found = next((x for x in facts.recall(module, "candidates", []) if x["id"] == name), None)
    return format_source(kernel, chip, _header(chip, kernel, found))


def launch_advice(cores: int) -> str:
    """For a chip whose runtime pairs its cores unless it is told otherwise."""
    if cores > 1:
        return f"call kernel[{cores}](...); under NEURON_LOGICAL_NC_CONFIG=1, kernel(...) does the same on one core"
    return "set NEURON_LOGICAL_NC_CONFIG=1 and call kernel(...), since it runs on one core"


def update_notice(names: Sequence[str]) -> str:
    return f"{' and '.join(names)} {'are' if names[1:] else 'is'} updated in place, and returned"


def _header(chip: TrainiumChip, kernel: Kernel, found: dict[str, Any] | None) -> list[str]:
    notes = [f"NKI 0.6.0 for {chip.name}, written by npu-opt. Candidate {kernel_id(kernel)}."]
    if kernel.cores > 1 or "cores" in (found or {}):
        notes.append(f"To launch it, {launch_advice(kernel.cores)}.")
    if kernel.updated:
        notes.append(f"It changes its arguments: {update_notice(kernel.updated)}.")
    if any(x.dtype.name == "float8_e4m3fn" for x in (*kernel.arguments, *kernel.tensors)):
        notes.append(_NOT_NATIVE)
    if found:
        notes.append(
            f"Modelled at {found['modelled_s'] * 1e6:,.1f} us; {found['instructions']:,} instructions unrolled."
        )
        notes.append(f"Derivation: {'; '.join(found['rewrites']) or 'the program as written'}.")
    loops = {x.name for stage in kernel.stages for x in statements_of(stage.body) if isinstance(x, Loop)}
    return [*notes, _LEGEND + "".join(text for name, text in _RARER_LOOPS.items() if name in loops)]


def format_source(kernel: Kernel, chip: TrainiumChip, header: Sequence[str] = ()) -> str:
    """Equal stages, such as a transformer's layers, are one function."""
    lines = [f"# {line}" for note in header for line in wrap(note, _WIDTH - 2)] + _IMPORTS
    names: dict[Stage, str] = {}
    body = [_allocation(buffer) for buffer in kernel.tensors]
    shapes = {buffer.name: buffer.shape for buffer in (*kernel.arguments, *kernel.tensors)}
    written = [stage.written for stage in kernel.stages]
    for number, stage in enumerate(kernel.stages):
        if (key := stage._replace(sources=())) not in names:
            names[key] = f"stage{len(names)}"
            lines += ["", "", *_call(f"def {names[key]}", [x.name for x in stage.tensors], 0, ":")]
            counted = {x.name for x in statements_of(stage.body) if isinstance(x, Loop) and x.is_counted}
            declared = [*map(_allocation, stage.tiles), *(f"{count_name(name)} = 0" for name in sorted(counted))]
            lines += [_INDENT + line for line in declared] + _block(stage.body, _Place(chip, stage.shard, 1, {}))
        bound = zip(stage.tensors, stage.sources, strict=True)
        passed = [name if x.shape == shapes[name] else f"{name}.reshape({x.shape})" for x, name in bound]
        is_alone = stage.cores < kernel.cores
        body += ["if nl.program_id(0) == 0:"] * is_alone
        body += [line.removeprefix(_INDENT) for line in _call(names[key], passed, 1 + is_alone)]
        body += _barriers(kernel, number, {x for each in written[number + 1 :] for x in each})
    lines += ["", "", "@nki.jit", *_call("def kernel", [x.name for x in kernel.arguments], 0, ":")]
    described = [f"# {x.name}: {x.dtype.name} {list(x.shape)}" for x in kernel.arguments]
    return "\n".join([*lines, *(_INDENT + x for x in (*described, *body, f"return {', '.join(kernel.results)}")), ""])


def _barriers(kernel: Kernel, number: int, overwritten: set[str]) -> list[str]:
    """The cores wait for each other before either uses what a stage has written, or overwrites what it has read."""
    if kernel.cores == 1:
        return []
    stage, used = kernel.stages[number], {x for each in kernel.stages[number + 1 :] for x in each.sources}
    shared = dict.fromkeys(
        [*(x for x in hbm_bytes(stage)[1] if x in used), *(x for x in stage.sources if x in overwritten)]
    )
    calls = [f"{_INDENT}nisa.core_barrier(data={name}, cores=(0, 1))" for name in shared]
    return ["if nl.num_programs(0) > 1:", *calls] if calls else []


def _dtype(dtype: DType) -> str:
    return "nl.bool_" if dtype == BOOL else f"nl.{dtype.name}"


def _allocation(buffer: KernelBuffer) -> str:
    memory = "shared_hbm" if buffer.memory == HBM else buffer.memory
    return f"{buffer.name} = nl.ndarray({buffer.shape}, dtype={_dtype(buffer.dtype)}, buffer=nl.{memory})"


def _call(head: str, arguments: Sequence[str], depth: int, tail: str = "") -> list[str]:
    indent = _INDENT * depth
    if len(line := f"{indent}{head}({', '.join(arguments)}){tail}") <= _WIDTH:
        return [line]
    rows = [indent + _INDENT]
    for argument in arguments:
        if rows[-1].strip() and len(rows[-1]) + len(argument) >= _WIDTH:
            rows.append(indent + _INDENT)
        rows[-1] += f"{argument}, "
    return [f"{indent}{head}(", *map(str.rstrip, rows), f"{indent}){tail}"]


class _Place(NamedTuple):
    chip: TrainiumChip
    shard: str | None
    depth: int
    rounds: Mapping[str, str]
    """The number of rounds of each loop around it."""


def _block(body: Sequence[Statement], at: _Place) -> list[str]:
    return [line for statement in body for line in _lines(statement, at)] or [_INDENT * at.depth + "pass"]


def _lines(statement: Statement, at: _Place) -> Iterator[str]:
    indent, inside = _INDENT * at.depth, at._replace(depth=at.depth + 1)
    if isinstance(statement, Loop):
        extent, step = _index(statement.extent), statement.step
        rounds = f"({extent} + {step - 1}) // {step}" if statement.extent.terms else str(statement.rounds({}))
        if statement.extent.terms:
            yield f"{indent}{statement.name}_rounds = {rounds}"
            rounds = f"{statement.name}_rounds"
        taken = f"nl.program_id(0), {rounds}, nl.num_programs(0)" if statement.name == at.shard else rounds
        yield f"{indent}for {statement.name} in range({taken}):"
        body = _block(statement.body, inside._replace(rounds={**at.rounds, statement.name: rounds}))
        if any(statement.size_name in line for line in body):
            yield f"{indent}{_INDENT}{statement.size_name} = min({step}, {extent} - {step} * {statement.name})"
        yield from body
        if statement.is_counted:
            yield f"{indent}{_INDENT}{count_name(statement.name)} += 1"
    elif isinstance(statement, Branch):
        yield from (f"{indent}if {statement.loop} == 0:", *_block(statement.first, inside))
        if statement.later:
            yield from (f"{indent}else:", *_block(statement.later, inside))
    elif isinstance(statement.instruction, Indirect):
        yield from _indirect(statement, statement.instruction.skips, at.depth)
    else:
        yield from _call(
            f"nisa.{statement.instruction.name}", list(_arguments(statement, at.chip, at.rounds)), at.depth
        )


def _arguments(issue: Issue, chip: TrainiumChip, rounds: Mapping[str, str]) -> Iterator[str]:
    """All by keyword, since positions have moved between versions of NKI."""
    instruction = issue.instruction
    if isinstance(instruction, DmaTranspose) and instruction.squares:
        yield from _squares(issue.dst, issue.reads[0], chip.partitions)
        return
    if isinstance(instruction, TensorCopy) and instruction.paired:
        yield from (f"{key}={_view(x)}.view(nl.float32)" for key, x in (("dst", issue.dst), ("src", issue.reads[0])))
        yield "engine=nisa.engine.scalar"
        return
    yield f"dst={_view(issue.dst)}"
    for slot, operand in zip(instruction.slots(chip), issue.operands, strict=True):
        if isinstance(operand, Ramp) and isinstance(instruction, RangeSelect):
            yield f"{slot.keyword}={_position(operand.offset, 0)}"
        elif isinstance(operand, Ramp):
            yield f"pattern=[[{operand.per_column}, {_index(issue.dst.columns.size)}]]"
            yield from (f"offset={_position(operand.offset, 0)}", f"channel_multiplier={operand.per_partition}")
        elif operand != slot.default and slot.keyword != "dst":
            yield f"{slot.keyword}={_view(operand) if isinstance(operand, BufferSlice) else f'{operand:.9}'}"
    for field in fields(instruction):
        if not field.kw_only and (value := getattr(instruction, field.name)) != field.default:
            yield f"{field.name}={f'nl.{value}' if isinstance(value, str) else value}"
    if isinstance(instruction, NcMatmul):
        yield f"accumulate={f'({issue.accumulate} > 0)' if issue.accumulate else False}"
    if issue.row_sums is not None:
        yield from ["reduce_op=nl.add"] * isinstance(instruction, Activation)
        loop = issue.accumulate
        yield f"reduce_res={_view(issue.row_sums)}" + (f" if {loop} + 1 == {rounds[loop]} else None" if loop else "")
        yield f"reduce_cmd={f'nisa.reduce_cmd.reduce if {loop} > 0 else ' if loop else ''}nisa.reduce_cmd.reset_reduce"
    if isinstance(instruction, Filling) and instruction.gpsimd:
        yield "engine=nisa.engine.gpsimd"
    if instruction.fixed_arguments:
        yield instruction.fixed_arguments


def _indirect(issue: Issue, skips: bool, depth: int) -> list[str]:
    src, numbers, *_ = issue.reads
    matrix = src if src.buffer.memory == HBM else issue.dst
    (start, size, step), name = matrix.columns, matrix.buffer.name
    pattern = f"[[{matrix.buffer.shape[1]}, {_index(numbers.rows.size)}], [{step}, {_index(size)}]]"
    access = f"pattern={pattern}", f"offset={_index(start)}", f"vector_offset={_view(numbers)}", "indirect_dim=0"
    ends = [f"{key}={f'{name}_view' if x is matrix else _view(x)}" for key, x in (("dst", issue.dst), ("src", src))]
    copy = _call(f"nisa.{DmaCopy.name}", ends + ["oob_mode=nisa.oob_mode.skip"] * skips, depth)
    return _call(f"{name}_view = {name}.ap", access, depth) + copy


def _squares(dst: BufferSlice, src: BufferSlice, side: int) -> Iterator[str]:
    size, rows = src.columns.size, src.rows.size
    count = size // side if not size.terms else f"{size} // {side}" if size.atom else f"({_index(size)}) // {side}"
    short = "" if rows == Index(side) else f"[:, :, :, 0:{_index(rows)}]"
    yield f"dst={_view(dst)}.reshape(({side}, 1, {count}, {side})){short}"
    yield f"src={_view(src)}.reshape(({_index(rows)}, 1, {count}, {side}))"
    yield f"axes={DmaTranspose.SQUARE_AXES}"


def _view(view: BufferSlice) -> str:
    parts = [_position(index, size) for index, size in zip(view.indices, view.buffer.shape, strict=True)]
    return view.buffer.name if set(parts) == {":"} else f"{view.buffer.name}[{', '.join(parts)}]"


def _position(index: Index | Span, extent: int) -> str:
    if isinstance(index, Index):
        return _index(index).replace("+ -", "- ")
    start, size, step = index
    if start.terms and step == 1:
        return f"nl.ds({_position(start, extent)}, {_index(size)})"
    if index == Span(Index(), Index(extent)):
        return ":"
    return f"{_index(start)}:{_index(start + size * step + (1 - step))}" + (f":{step}" if step != 1 else "")


def _index(index: Index) -> str:
    return format_index(index, lambda text, modulus: f"({text}) % {modulus}" if " " in text else f"{text} % {modulus}")
