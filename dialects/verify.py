"""Verification of a whole module: each op's own rules, and the ones that xDSL leaves out."""

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator
from xdsl.utils.exceptions import VerifyException

from npu.dialects.ir import OpError, PlainOp


class SymbolUser(PlainOp):
    """An op that names a symbol. The table is built once, since xDSL's look-up scans the module each time."""

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        raise NotImplementedError


def verify(module: ModuleOp) -> None:
    """Raise an `OpError` for the first op that breaks a rule."""
    symbols: dict[str, Operation] = {}
    for op in module.ops:
        if (
            isinstance(name := op.get_attr_or_prop("sym_name"), StringAttr)
            and symbols.setdefault(name.data, op) is not op
        ):
            raise OpError(op, f"symbol @{name.data} is defined twice")
    users: list[SymbolUser] = []
    _verify_op(module, set(), users)
    for user in users:
        try:
            user.verify_symbols(symbols)
        except VerifyException as error:
            raise OpError(user, f"'{user.name}' op {error}") from None


def _verify_op(op: Operation, defined: set[SSAValue], users: list[SymbolUser]) -> None:
    for index, operand in enumerate(op.operands):
        if operand not in defined:
            raise OpError(op, f"'{op.name}' op operand #{index} does not dominate this use")
    for region in op.regions:
        for block in region.blocks:
            _verify_block(block, set() if op.has_trait(IsolatedFromAbove) else set(defined), users)
    try:
        op.verify_()
    except VerifyException as error:
        raise OpError(op, f"'{op.name}' op {error}") from None
    if isinstance(op, SymbolUser):
        users.append(op)


def _verify_block(block: Block, defined: set[SSAValue], users: list[SymbolUser]) -> None:
    defined.update(block.args)
    for op in block.ops:
        _verify_op(op, defined, users)
        defined.update(op.results)
    parent, last = block.parent_op(), block.last_op
    if parent is not None and not parent.has_trait(NoTerminator) and not (last and last.has_trait(IsTerminator)):
        raise OpError(last or parent, f"the body of '{parent.name}' must end in a terminator")
