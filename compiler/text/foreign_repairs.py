"""Puts back what IREE's lowering loses."""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from xdsl.dialects.builtin import FloatAttr, IntegerType, ModuleOp, Signedness, TensorType, f32
from xdsl.ir import Attribute, Use
from xdsl.rewriter import InsertPoint, Rewriter

from npu.dialects import nn
from npu.dialects.ir import functions, op_name, terminator
from npu.dialects.tensors import spec_of

Signs = Mapping[str, tuple[list[bool], list[bool]]]
"""For each function, which of its arguments and which of its results are unsigned."""
_SIGNATURE = re.compile(
    r'"func\.func"\(\) <\{.*function_type = \((.*?)\) -> (.*?), (?:no_inline, )?(?:res_attrs|sym_name).*'
)
_LARGEST = float(np.finfo(np.float32).max)


def signs_in(generic: str) -> Signs:
    def unsigned(types: str) -> list[bool]:
        return [bool(re.search(r"ui\d+$", kind)) for kind in re.findall(r"tensor<([^,>]*)", types)]

    found = ((re.search(r'sym_name = "(.*?)"', match[0]), match) for match in _SIGNATURE.finditer(generic))
    return {name[1]: (unsigned(match[1]), unsigned(match[2])) for name, match in found if name}


def restore_signs(module: ModuleOp, signs: Signs) -> None:
    """linalg's integers have no signs. So the ports of a public function get theirs back, with a cast inside each."""
    for function in functions(module):
        if function.sym_visibility and function.sym_visibility.data == "private":
            continue
        block, (arguments, results) = function.body.block, signs.get(function.sym_name.data, ([], []))
        end = terminator(block)
        for at in (at for at, is_unsigned in enumerate(arguments) if is_unsigned and len(arguments) == len(block.args)):
            signless, uses = spec_of(block.args[at].type), list(block.args[at].uses)
            argument = Rewriter.replace_value_with_new_type(block.args[at], _unsigned(block.args[at].type))
            Rewriter.insert_op(cast := nn.ComputeOp.of(nn.Cast(signless.dtype), argument), InsertPoint.at_start(block))
            for use in uses:
                use.operation.operands[use.index] = cast.result
        for at in (at for at, is_unsigned in enumerate(results) if is_unsigned and len(results) == len(end.operands)):
            dtype = spec_of(_unsigned(end.operands[at].type)).dtype
            end.operands[at] = nn.Builder.before(end)(nn.Cast(dtype), end.operands[at])
        function.update_function_type()  # type: ignore[no-untyped-call]


def _unsigned(kind: Attribute) -> Attribute:
    spec = spec_of(kind)
    return TensorType(IntegerType(8 * spec.dtype.itemsize, Signedness.UNSIGNED), spec.shape)


def lift_bounds(module: ModuleOp) -> None:
    """TOSA's clamps and maxima use the largest float for "no bound". At its word, that would keep them out of fp16."""
    for op in list(module.walk()):
        value = op.properties.get("value") if op_name(op) == "arith.constant" else None
        if isinstance(value, FloatAttr) and value.type == f32 and abs(value.value.data) == _LARGEST:
            infinite = op.clone()
            infinite.properties["value"] = FloatAttr(value.value.data * np.inf, f32)
            Rewriter.insert_op(infinite, InsertPoint.after(op))
            for use in list(_bounding(op.results[0].uses, "max" if value.value.data < 0 else "min")):
                use.operation.operands[use.index] = infinite.results[0]


def _bounding(uses: Iterable[Use], extreme: str) -> Iterator[Use]:
    """The uses as a bound, as the start of a reduction, or as the padding of a pool."""
    for use in uses:
        name, op = op_name(use.operation), use.operation
        holder = op if name == "linalg.fill" else op.parent_op() if name == "tensor.yield" else None
        readers = [(op_name(x.operation), x.index) for x in holder.results[0].uses] if holder else []
        is_start = all(x.endswith(f"_{extreme}") or (x, at) == ("linalg.reduce", 1) for x, at in readers)
        if name.startswith(f"arith.{extreme}") or (readers and is_start):
            yield use
