"""`nn.top_k` in O(n log k) for each row, with no memory but its result: a heap of indices whose root is the worst."""

from npu.compiler.emit.c.body import Parameter
from npu.compiler.emit.c.scalars import converted
from npu.compiler.emit.c.writer import INDENT, Writer
from npu.dialects import nn
from npu.dialects.index import Index, Variable
from npu.dialects.tensors import is_float, wide

_SIFT_DOWN = (
    "for (unsigned child; (child = 2 * hole + 1) < size; hole = child) {",
    INDENT + "if (child + 1 < size && BEFORE(HEAP(child), HEAP(child + 1))) child++;",
    INDENT + "if (!BEFORE(item, HEAP(child))) break;",
    INDENT + "HEAP(hole) = HEAP(child);",
    "}",
    "HEAP(hole) = item;",
)


def top_k_lines(operator: nn.TopK, source: Parameter, result: Parameter) -> list[str]:
    axis, k, dtype = operator.axis, operator.k, source.spec.dtype
    loops = [Variable(f"i{n}", 1 if n == axis else size) for n, size in enumerate(result.spec.shape)]

    def element(tensor: Parameter) -> str:
        point = [*loops[:axis], Variable("(unsigned)(j)", tensor.spec.shape[axis]), *loops[axis + 1 :]]
        return f"{tensor.pointer}[{tensor.addressing.offset(list(map(Index.of, point)))}]"

    above = "KEY(a) > KEY(b)" + " || (__builtin_isnan(KEY(a)) && !__builtin_isnan(KEY(b)))" * is_float(dtype)
    ahead, behind = ("ABOVE(a, b)", "ABOVE(b, a)")[:: 1 if operator.largest else -1]
    macros = {
        "KEY(j)": converted(element(source), dtype, wide(dtype)),
        "HEAP(j)": element(result),
        "ABOVE(a, b)": above,
        "BEFORE(a, b)": f"{ahead} || (!{behind} && (a) < (b))",
    }
    # Make a heap of the first k, let each later element replace the worst, and then sort.
    phases = {
        f"for (int item = {k - 1}; item >= 0; item--)": [f"unsigned hole = item, size = {k};"],
        f"for (int item = {k}; item < {source.spec.shape[axis]}; item++)": [
            "if (!BEFORE(item, HEAP(0))) continue;",
            f"unsigned hole = 0, size = {k};",
        ],
        f"for (unsigned size = {k - 1}; size > 0; size--)": [
            "const int item = HEAP(size);",
            "HEAP(size) = HEAP(0);",
            "unsigned hole = 0;",
        ],
    }
    writer = Writer()
    with writer.loops(loops):
        for header, start in phases.items():
            with writer.block(header):
                writer.lines.extend([*start, *_SIFT_DOWN])
    defined = [f"#define {name} ({text})" for name, text in macros.items()]
    return [*defined, *writer.lines, *(f"#undef {name.partition('(')[0]}" for name in macros)]
