"""xDSL's printer, made canonical and quick.

The text depends on what the IR is and never on how it came to be: dictionaries are sorted, names are numbered
afresh, and unknown locations are left out.
"""

import io
import re
from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.printer import Printer

from npu.compiler.text.resources import Resources
from npu.dialects.ir import Op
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
        self._module_attributes: Mapping[str, Attribute] | None = None

    def print_module(self, module: ModuleOp) -> None:
        """Its attributes, which are the chip and the facts, get a line each."""
        self._module_attributes = module.attributes
        self.print_op(module)

    def text(self) -> str:
        return "".join(self.pieces)

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        if "\n" in text:
            super().print_string(text, indent=indent)
        else:
            self.pieces.append(text)

    def print_op(self, op: Operation) -> None:
        if self.print_generic_format or op.regions or not isinstance(op, Op):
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
        if attr_dict is not self._module_attributes:
            super().print_attr_dict({key: attr_dict[key] for key in sorted(attr_dict)})
            return
        with self.in_braces():
            with self.indented():
                for index, key in enumerate(sorted(attr_dict)):
                    self.print_string(",\n" if index else "\n")
                    self._print_attr_string((key, attr_dict[key]))
            self.print_string("\n")

    def print_resource_handle(self, dialect: str, handle: str) -> None:
        self.print_identifier_or_string_literal(handle)
        if blob := blob_of(handle):
            self._blobs[handle] = blob

    def print_resources(self, external: Resources) -> None:
        """The section that ends a file, with the data of the resources that were printed."""
        sections = {"dialect_resources": {"builtin": dict(sorted(self._blobs.items()))}, "external_resources": external}
        if used := {name: groups for name, groups in sections.items() if any(groups.values())}:
            self.pieces.append("\n\n{-#")
            self._print_entries(used)
            self.pieces.append("\n#-}")

    def _print_entries(self, entries: Mapping[str, object]) -> None:
        with self.indented():
            for index, (key, value) in enumerate(item for item in entries.items() if item[1] != {}):
                self.print_string(",\n" if index else "\n")
                self.print_identifier_or_string_literal(key)
                self.pieces.append(": ")
                if isinstance(value, Mapping):
                    with self.in_braces():
                        self._print_entries(value)
                        self.print_string("\n")
                elif isinstance(value, str):
                    self.print_string_literal(value)
                else:
                    self.pieces.append(str(value).lower())

    def print_bytes_literal(self, bytestring: bytes) -> None:
        escaped = _NEEDS_ESCAPE.sub(lambda m: rb"\\" if m[0] == b"\\" else b"\\%02X" % m[0][0], bytestring)
        self.pieces.append(f'"{escaped.decode()}"')
