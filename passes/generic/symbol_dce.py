"""Removes the functions and kernels that no public function reaches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute
from xdsl.passes import ModulePass

from npu.dialects.ir import is_private
from npu.dialects.tile import KernelOp


@dataclass(frozen=True)
class SymbolDce(ModulePass):
    """Remove private functions and kernels that nothing uses."""

    name = "symbol-dce"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        unreached, pending = {}, []
        for each in op.ops:
            name = each.get_attr_or_prop("sym_name")
            if isinstance(name, StringAttr) and (is_private(each) or isinstance(each, KernelOp)):
                unreached[name.data] = each
            else:
                pending.append(each)
        while pending:
            for user in pending.pop().walk():
                names = _references([*user.properties.values(), *user.attributes.values()])
                pending += [unreached.pop(name) for name in names if name in unreached]
        for dead in unreached.values():
            op.body.block.erase_op(dead)


def _references(attributes: Iterable[Attribute]) -> Iterator[str]:
    for attribute in attributes:
        if isinstance(attribute, SymbolRefAttr):
            yield attribute.root_reference.data
        elif isinstance(attribute, ArrayAttr):
            yield from _references(attribute.data)
        elif isinstance(attribute, DictionaryAttr):
            yield from _references(attribute.data.values())
