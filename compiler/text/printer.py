"""xDSL's printer, made canonical and quick.

The text depends on what the IR is and never on how it came to be: dictionaries are sorted, names are numbered
afresh, and unknown locations are left out.
"""

import io
import re
from collections.abc import Mapping

from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.printer import Printer

from npu.dialects.ir import PlainOp
from npu.dialects.resources import blob_of

_NEEDS_ESCAPE = re.compile(rb"[^ !#-\[\]-~]")
_NAME_SUFFIXES = re.compile(r"(_\d+)+$")


class _Pieces(io.StringIO):
    """A stream whose last piece can be taken back."""

    def __init__(self) -> None:
        self.pieces: list[str] = []

    def write(self, text: str) -> int:
        self.pieces.append(text)
        return len(text)


class CanonicalPrinter(Printer):
    def __init__(self, generic: bool, debuginfo: bool) -> None:
        stream = _Pieces()
        super().__init__(stream, print_generic_format=generic, print_debuginfo=debuginfo)
        self.pieces = stream.pieces
        # Keyed by identity, which is cheaper than an attribute's hash. The entry keeps the attribute alive.
        self._texts: dict[int, tuple[Attribute, str]] = {}
        self._blobs: dict[str, str] = {}

    def text(self) -> str:
        return "".join(self.pieces)

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        if "\n" in text:
            super().print_string(text, indent=indent)
        else:
            self.pieces.append(text)

    def print_op(self, op: Operation) -> None:
        if self.print_generic_format or op.regions or not isinstance(op, PlainOp):
            super().print_op(op)
            return
        # Nearly every op comes this way, which skips the look-ups that only ops with regions need.
        if op.results:
            self.print_list(op.results, self.print_ssa_value)
            self.pieces.append(" = ")
        self.pieces.append(op.name)
        op.print(self)
        if self.print_debuginfo:
            self.pieces.append(" ")
            self.print_attribute(op.location)

    def print_ssa_value(self, value: SSAValue) -> str:
        # The parser drops one numeric suffix of a name, so `%x_1_2` would lose another on each round trip.
        if (hint := value.name_hint) and hint[-1].isdigit():
            value.name_hint = _NAME_SUFFIXES.sub("", hint) or None
        return super().print_ssa_value(value)

    def print_attribute(self, attribute: Attribute) -> None:
        if self.printing_location:
            super().print_attribute(attribute)
        elif type(attribute) is UnknownLoc and self.pieces[-1] == " ":
            self.pieces.pop()  # a lone space comes only before the location of an op or an argument
        elif known := self._texts.get(id(attribute)):
            self.pieces.append(known[1])
        else:
            start = len(self.pieces)
            super().print_attribute(attribute)
            self._texts[id(attribute)] = attribute, "".join(self.pieces[start:])

    def print_attr_dict(self, attr_dict: Mapping[str, Attribute]) -> None:
        super().print_attr_dict({key: attr_dict[key] for key in sorted(attr_dict)})

    def print_resource_handle(self, dialect: str, handle: str) -> None:
        self.print_identifier_or_string_literal(handle)
        if blob := blob_of(handle):
            self._blobs[handle] = blob

    def print_resources(self) -> None:
        """The section that ends a file, with the data of the resources that were printed."""
        if not self._blobs:
            return
        self.pieces.append("\n\n{-#\n  dialect_resources: {\n    builtin: {")
        for index, name in enumerate(sorted(self._blobs)):
            self.pieces.append(f"{',' if index else ''}\n      ")
            self.print_identifier_or_string_literal(name)
            self.pieces += [': "', self._blobs[name], '"']
        self.pieces.append("\n    }\n  }\n#-}")

    def print_bytes_literal(self, bytestring: bytes) -> None:
        escaped = _NEEDS_ESCAPE.sub(lambda m: rb"\\" if m[0] == b"\\" else b"\\%02X" % m[0][0], bytestring)
        self.pieces.append(f'"{escaped.decode()}"')
