"""Verification of a whole module: each op's own rules, and the ones that xDSL leaves out."""

from collections.abc import Mapping

from xdsl.dialects.builtin import ArrayAttr, FunctionType, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator
from xdsl.utils.exceptions import VerifyException

from npu.dialects.ir import Op, OpError, op_name
from npu.dialects.loop import ForOp


class SymbolUser(Op):
    """An op that names a symbol. The table is built once, since xDSL's look-up scans the module each time."""

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        raise NotImplementedError


def verify(module: ModuleOp) -> None:
    """Raise an `OpError` for the first op that breaks a rule."""
    if [len(region.blocks) for region in module.regions] != [1]:
        raise OpError(module, "'builtin.module' op must have one region of one block")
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
            raise OpError(op, f"'{op_name(op)}' op operand #{index} does not dominate this use")
    try:
        if op.regions:
            _verify_regions(op, defined, users)
        op.verify_()
    except VerifyException as error:
        raise OpError(op, f"'{op_name(op)}' op {' '.join(str(error).splitlines())}") from None
    if isinstance(op, SymbolUser):
        users.append(op)


def _verify_regions(op: Operation, defined: set[SSAValue], users: list[SymbolUser]) -> None:
    if isinstance(op, FuncOp):
        _verify_signature(op)
    elif isinstance(op, ForOp):
        op.verify_()  # The ops inside ask for its number of turns.
    elif isinstance(op, Op):
        op.get_irdl_definition().verify(op)  # They may read its properties, too.
    isolated = op.has_trait(IsolatedFromAbove, value_if_unregistered=False)
    for region in op.regions:
        for block in region.blocks:
            _verify_block(block, set() if isolated else set(defined), users)


def _verify_signature(function: FuncOp) -> None:
    """This comes before the body, since `func.return` takes the function's type on trust."""
    signature = function.properties.get("function_type")
    if not isinstance(signature, FunctionType):
        raise VerifyException("needs the property 'function_type' to be a function type")
    for name, types, what in (("arg_attrs", signature.inputs, "argument"), ("res_attrs", signature.outputs, "result")):
        attributes = function.properties.get(name)
        if isinstance(attributes, ArrayAttr) and len(attributes) != len(types):
            raise VerifyException(f"has {len(types)} {what}(s) but attributes for {len(attributes)}")


def _verify_block(block: Block, defined: set[SSAValue], users: list[SymbolUser]) -> None:
    defined.update(block.args)
    for op in block.ops:
        _verify_op(op, defined, users)
        defined.update(op.results)
    parent, last = block.parent_op(), block.last_op
    if parent is not None and not parent.has_trait(NoTerminator) and not (last and last.has_trait(IsTerminator)):
        raise OpError(last or parent, f"the body of '{parent.name}' must end in a terminator")
