"""The ops that we expect Core ML to run outside the engine. It is a guess: only Apple's compiler, on a Mac, knows."""

from collections.abc import Iterator

from npu.compiler.mil.editor import Editor
from npu.compiler.mil.schema import FP16, FP32, Message, name_of
from npu.compiler.workflows.coreml.limits import too_long

_NO_UNIT = (
    *("argsort", "cond", "cumsum", "gru", "lstm", "mod", "non_maximum_suppression", "non_zero", "reduce_prod"),
    *("reverse_sequence", "rnn", "topk", "while_loop", "custom_layer", "classify", "one_hot", "range_1d", "shape"),
)
_NO_UNIT_FAMILIES = ("gather", "scatter", "list_", "make_list", "random_", "reduce_arg")
_MOST_KERNEL = (29, 13)
"""Rows and columns."""


def leaving_ops(editor: Editor) -> Iterator[dict[str, str]]:
    for op in editor.block.operations:
        if not op.type.startswith(("const", "identity")) and (why := _why(editor, op)):
            yield {"function": editor.name, "node": name_of(op), "op": op.type, "why": why}


def _why(editor: Editor, op: Message) -> str | None:
    if op.type in _NO_UNIT or op.type.startswith(_NO_UNIT_FAMILIES):
        return "the engine has no such operation"
    tensors = [x for x in (editor.result(op), *editor.operands(op)) if x and not editor.is_constant(x)]
    if any(x.element == FP32 for x in tensors):
        return "it reads or writes fp32"
    if any(x.element != FP16 and x.element.bits > 8 for x in tensors):
        return "it reads or writes integers"
    if any(too_long(op, x) for x in tensors):
        return "a tensor has more than 16384 rows or columns, or 65536 channels"
    weight = editor.operand(op, "weight") if op.type == "conv" else None
    sizes = zip(weight.shape[:1:-1], _MOST_KERNEL[::-1], strict=False) if weight else ()
    if any((size or 0) > most for size, most in sizes):
        return "its kernel has more than 29 rows or 13 columns"
    return "its sizes are flexible" if any(None in x.shape for x in tensors) else None
