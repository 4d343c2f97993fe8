"""What the ops of every dialect here share, and the shape of a module: one entry function with named ports."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from os.path import basename
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import (
    ArrayAttr,
    CallSiteLoc,
    DictionaryAttr,
    FileLineColLoc,
    FusedLoc,
    ModuleOp,
    NameLoc,
    NoneAttr,
    StringAttr,
    UnregisteredOp,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.irdl import IRDLOperation

from npu.dialects import facts
from npu.dialects.errors import NpuError

PORT_NAME = "nn.name"
"""The attribute of an argument or result that holds the model's own name for it."""

_MOST_LISTED = 10


class Op(IRDLOperation):
    """The base of our ops. Each has a custom syntax."""

    if not TYPE_CHECKING:
        __init__ = Operation.__init__  # Unlike IRDL's, it takes a location.

    def __post_init__(self) -> None:
        """IRDL would look for default values to fill in, at some cost, and no op here has any."""


def member_names(cls: type[Operation]) -> set[str]:
    """What an operand or a property cannot be called."""
    return {*dir(cls), *(field.name for field in fields(cls))}


def op_name(op: Operation) -> str:
    """The name as written, also of an op that no dialect here defines."""
    return op.op_name.data if isinstance(op, UnregisteredOp) else op.name


def node_location(name: str) -> NameLoc:
    return NameLoc(StringAttr(name), NoneAttr())


def node_name(location: Attribute) -> str | None:
    """The name of the model's node that a location carries."""
    if isinstance(location, NameLoc):
        return location.desc.data
    if isinstance(location, FusedLoc) and isinstance(location.locations, ArrayAttr):
        return next(filter(None, map(node_name, location.locations)), None)
    return None


def node_or_line(location: Attribute) -> str | None:
    """What a report calls an op. Those of a NumPy function have no names, and go by their lines."""
    if (name := node_name(location)) is not None:
        return name
    if isinstance(location, FusedLoc) and isinstance(location.locations, ArrayAttr):
        return next(filter(None, map(node_or_line, location.locations)), None)
    if isinstance(location, FileLineColLoc):
        return f"{basename(location.filename.data)}:{location.line.data}"
    return None


def label(op: Operation) -> str:
    return node_or_line(op.location) or op.name


def place_at(location: Attribute | None) -> str | None:
    """Where to point a user who has to change what came from this location."""
    if location is not None and (name := node_name(location)) is not None:
        return f"node {name!r}"
    if isinstance(location, FileLineColLoc):
        return f"{location.filename.data}:{location.line.data}:{location.column.data}"
    if isinstance(location, CallSiteLoc):
        return place_at(location.callee) or place_at(location.caller)
    if isinstance(location, FusedLoc) and isinstance(location.locations, ArrayAttr):
        return next(filter(None, map(place_at, location.locations)), None)
    return None


def place_of(op: Operation) -> str:
    return place_at(op.location) or f"'{op_name(op)}'"


def listed(faults: Iterable[tuple[Operation, str]]) -> str:
    """The middle of a message about several ops: a line for each distinct fault, up to a limit."""
    lines = list(dict.fromkeys(f"{place_of(op)}: {fault}" for op, fault in faults))
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
    return "".join(f"\n  {line}" for line in lines) + "\n"


class OpError(NpuError):
    """A rejection of one op. Whoever parsed the op can replace the place with its position in the text."""

    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(message, place_of(op))
        self.op = op


def functions(module: ModuleOp) -> list[FuncOp]:
    """The functions that have a body, which must be one block. @main is last, so the facts that stay are its own."""
    found = [op for op in module.ops if isinstance(op, FuncOp) and op.body.first_block is not None]
    for function in found:
        if function.body.first_block is not function.body.last_block:
            raise OpError(function, "a function must be a single block; control flow is not supported")
    return sorted(found, key=lambda function: function.sym_name.data == "main")


def is_private(symbol: Operation) -> bool:
    return symbol.get_attr_or_prop("sym_visibility") == StringAttr("private")


def terminator(block: Block) -> Operation:
    """The last op of a block that has been verified."""
    assert block.last_op is not None
    return block.last_op


def entry(module: ModuleOp) -> FuncOp:
    """The function that is the model: the only one, or else the one named `main`."""
    found = functions(module)
    if len(found) != 1:
        found = [function for function in found if function.sym_name.data == "main"]
    if not found:
        raise NpuError("the module must have exactly one function, or one named @main")
    return found[0]


def new_module(block: Block, inputs: Sequence[str], outputs: Sequence[str]) -> ModuleOp:
    """A module whose entry function is `block`, which ends in `func.return`."""

    def ports(names: Sequence[str]) -> ArrayAttr[DictionaryAttr] | None:
        return ArrayAttr(DictionaryAttr({PORT_NAME: StringAttr(name)}) for name in names) if names else None

    signature = block.arg_types, terminator(block).operand_types
    module = ModuleOp([FuncOp("main", signature, Region(block), arg_attrs=ports(inputs), res_attrs=ports(outputs))])
    facts.record(module, "format_version", facts.FORMAT_VERSION)
    return module


def _port_names(attributes: ArrayAttr[DictionaryAttr] | None, count: int, prefix: str) -> list[str]:
    given = [entries.data.get(PORT_NAME) for entries in attributes or ()] + [None] * count
    return [name.data if isinstance(name, StringAttr) else f"{prefix}{i}" for i, name in enumerate(given[:count])]


def input_names(function: FuncOp) -> list[str]:
    return _port_names(function.arg_attrs, len(function.function_type.inputs), "input")


def output_names(function: FuncOp) -> list[str]:
    return _port_names(function.res_attrs, len(function.function_type.outputs), "output")
