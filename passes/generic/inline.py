"""Inlines calls, which other tools leave in a model and `nn` has no use for."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from npu.dialects.ir import OpError, functions, is_private, terminator
from npu.dialects.limits import MAX_MODEL_OPS, MAX_NESTING


@dataclass(frozen=True)
class Inline(ModulePass):
    """Replace each call with the body of its function, and remove the private functions that were called."""

    name = "inline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in filter(is_private, inline_calls(op)):
            op.body.block.erase_op(function)


def inline_calls(module: ModuleOp) -> set[FuncOp]:
    """Gives the functions that were called, but for @main."""
    defined = {function.sym_name.data: function for function in functions(module)}
    sizes: dict[FuncOp, int] = {}
    called: set[FuncOp] = set()

    def flatten(function: FuncOp, callers: tuple[FuncOp, ...]) -> None:
        sizes[function] = sum(1 for _ in function.walk())
        for call in [op for op in function.walk() if isinstance(op, CallOp)]:
            if (callee := defined.get(call.callee.root_reference.data)) is None:
                raise OpError(call, f"{call.callee} has no body here; define it in this file")
            if callee in (*callers, function) or len(callers) >= MAX_NESTING:
                raise OpError(call, f"{call.callee} calls itself, or calls nest more than {MAX_NESTING} deep")
            if callee not in sizes:
                flatten(callee, (*callers, function))
            sizes[function] += sizes[callee]
            if sizes[function] > MAX_MODEL_OPS:
                raise OpError(call, f"the function has more than {MAX_MODEL_OPS} ops once its calls are expanded")
            _inline(call, callee)
            called.add(callee)

    for function in defined.values():
        if function not in sizes:
            flatten(function, ())
    return {function for function in called if function is not defined.get("main")}


def _inline(call: CallOp, callee: FuncOp) -> None:
    block, body = call.parent, callee.body.block
    assert block is not None
    values: dict[SSAValue, SSAValue] = dict(zip(body.args, call.operands, strict=True))
    block.insert_ops_before([op.clone(values) for op in list(body.ops)[:-1]], call)
    for result, returned in zip(call.results, terminator(body).operands, strict=True):
        result.replace_all_uses_with(values[returned])
    block.erase_op(call)
