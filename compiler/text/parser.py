"""xDSL's parser, made to remember where each op stood and to read everything that MLIR and we print."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from math import prod
from typing import Any, TypeVar

import numpy as np
from xdsl.context import Context
from xdsl.dialect_interfaces.op_asm import OpAsmDialectInterface
from xdsl.dialects.builtin import (
    AnyFloat,
    BytesAttr,
    DenseIntOrFPElementsAttr,
    LocationAttr,
    ModuleOp,
    UnknownLoc,
    UnregisteredOp,
)
from xdsl.ir import Attribute, Operation, SSAValue, TypeAttribute
from xdsl.parser import AttrParser, Parser, ParserState, UnresolvedOperand
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.lexer import Input, Span
from xdsl.utils.mlir_lexer import MLIRTokenKind, StringLiteral

from npu.compiler.text.foreign import GET_EXTRA
from npu.compiler.text.lexer import QuickLexer
from npu.dialects.context import is_upstream
from npu.dialects.errors import suggest
from npu.dialects.limits import MAX_NESTING, MAX_SPLAT_ELEMENTS, MAX_TEXT_OPS
from npu.dialects.resources import ResourceHandle

T = TypeVar("T")
AttributeT = TypeVar("AttributeT", bound=Attribute)
_TYPE = re.compile(r"(?:tensor|![\w.]+)<(?:[\w ,=\[\]]|<[\w ,=\[\]]*>)*+>")
_NODE_LOCATION = re.compile(r'loc\("[^"\\\n]*"\)')
_LOCATION_ALIAS = re.compile(r"^[ \t]*(#[\w$.]+)\s*=\s*(?=loc\b)", re.MULTILINE)
_GENERIC_OP = re.compile(r'(?:[^="]*=\s*)?"')
_OP_NAME = re.compile(r"(?:%[^=\n]*=\s*)?([\w.]+)")
USE_IREE = f"print the file with mlir-opt --mlir-print-op-generic, or {GET_EXTRA}"
_USE_SPLAT = "use tensor.splat"
_PACKED_BITS = re.compile(r'<"0x((?:[0-9A-Fa-f]{2})++)">\s*:\s*(?=tensor<[\dx]+i1>)')
_BLOB = re.compile(r"0x(?:[0-9A-Fa-f]{2}){4,}+")
_opaque_op = cache(UnregisteredOp.with_name)


class _Element(Parser._TensorLiteralElement):
    def to_type(self, parser: AttrParser, type: Any) -> Any:
        """MLIR writes an infinity or a NaN as its bits, which xDSL would take for a large number."""
        if not (isinstance(type, AnyFloat) and self.span.text.startswith("0x") and isinstance(self.value, int)):
            return super().to_type(parser, type)
        return type.unpack(self.value.to_bytes(type.size, "little"), 1)[0]


class SourceParser(Parser):
    def __init__(self, context: Context, text: str, name: str) -> None:
        super().__init__(context, "", name)
        self._resume_from(ParserState(QuickLexer(Input(text, name))))
        self._known: dict[str, Any] = {}
        self.positions: dict[Operation, int] = {}
        self._op_start = self._literal_start = self._depth = 0
        self._first_uses: dict[str, Span[str]] = {}
        self._resources: dict[str, ResourceHandle] = {}
        self.external: dict[str, dict[str, str | bool]] = {}

    def parse_module(self, allow_implicit_module: bool = True) -> ModuleOp:
        if self._current_token.kind is MLIRTokenKind.EOF:
            return ModuleOp([])
        return super().parse_module(allow_implicit_module)

    def parse_operation(self) -> Operation:
        start = self._op_start = self.pos
        if len(self.positions) == MAX_TEXT_OPS:
            self.raise_error(f"a file may have at most {MAX_TEXT_OPS} ops")
        try:
            op = self._nested(super().parse_operation)
        except (ParseError, VerifyException) as error:
            name = _OP_NAME.match(self.lexer.input.content, start)
            cause = error.msg if isinstance(error, ParseError) else str(error)
            if not (name and is_upstream(name[1])) or USE_IREE in cause or _USE_SPLAT in cause:
                raise
            place = error.span if isinstance(error, ParseError) else start
            self.raise_error(f"{cause}; if MLIR accepts this {name[1]}, {USE_IREE}", place)
        self.positions[op] = start
        if type(op.location) is UnknownLoc:
            op.location = UnknownLoc()  # its own, so that the ops that replace it can be traced back to here
        return op

    def parse_optional_attribute(self) -> Attribute | None:
        return self._nested(super().parse_optional_attribute)

    def _nested(self, parse: Callable[[], T]) -> T:
        if self._depth == MAX_NESTING:
            self.raise_error(f"the text is nested too deeply; the limit is {MAX_NESTING}")
        self._depth += 1
        try:
            return parse()
        finally:
            self._depth -= 1

    def parse_optional_type(self) -> TypeAttribute | None:
        return self._parse_once(_TYPE, super().parse_optional_type)

    def parse_optional_location(self) -> LocationAttr | None:
        return self._parse_once(_NODE_LOCATION, super().parse_optional_location)

    def _parse_once(self, pattern: re.Pattern[str], parse: Callable[[], T]) -> T:
        """A program repeats a few hundred types and node names thousands of times; each is parsed only once."""
        match = pattern.match(self.lexer.input.content, self.pos)
        if match is None:
            return parse()
        if match[0] not in self._known:
            self._known[match[0]] = parse()
        else:
            self._resume_from(match.end())
        known: T = self._known[match[0]]
        return known

    def resolve_operand(self, operand: UnresolvedOperand, type: AttributeT) -> SSAValue[AttributeT]:
        if operand.operand_name not in self.ssa_values:
            self._first_uses.setdefault(operand.operand_name, operand.span)
        return super().resolve_operand(operand, type)

    def undefined_value(self) -> Span[str] | None:
        """Once all the text is read: the first use of a value that was never defined."""
        if self._current_token.kind is not MLIRTokenKind.EOF:
            return None
        return next((self._first_uses[name] for name in self.forward_ssa_references), None)

    def parse_optional_str_literal(self) -> str | None:
        """xDSL takes a string with escapes and text outside ASCII for raw bytes."""
        token = self._current_token
        if token.kind is not MLIRTokenKind.BYTES_LIT:
            return super().parse_optional_str_literal()
        try:
            text: str = StringLiteral.from_span(token.span).string_contents
        except UnicodeDecodeError:
            return None
        self._consume_token()
        return text

    def parse_dense_int_or_fp_elements_attr(self, type: Any) -> DenseIntOrFPElementsAttr:
        """MLIR writes a long mask with eight elements to a byte, and xDSL with one."""
        start = self._literal_start = self.pos
        if type is None and (packed := _PACKED_BITS.match(self.lexer.input.content, start)):
            self._resume_from(packed.end())
            mask, data = self._parse_dense_literal_type(), np.frombuffer(bytes.fromhex(packed[1]), np.uint8)
            if data.size == -(-(count := prod(mask.get_shape())) // 8):
                bits = np.unpackbits(data, count=count, bitorder="little")
                return DenseIntOrFPElementsAttr(mask, BytesAttr(bits.tobytes()))
            self._resume_from(start)
        return super().parse_dense_int_or_fp_elements_attr(type)

    def _parse_dense_literal_type(self) -> Any:
        """xDSL holds every element of a constant, even where the text gives one for all."""
        found = super()._parse_dense_literal_type()
        if prod(found.get_shape()) > max(MAX_SPLAT_ELEMENTS, 8 * (self.pos - self._literal_start)):
            message = f"a dense constant may repeat one value {MAX_SPLAT_ELEMENTS} times at most; {_USE_SPLAT}"
            self.raise_error(message, self._literal_start)
        return found

    def _parse_tensor_literal_element(self) -> Parser._TensorLiteralElement:
        element = super()._parse_tensor_literal_element()
        return _Element(element.is_negative, element.value, element.span)

    def _parse_dialect_resource_handle(self, dialect_name: str, interface: OpAsmDialectInterface) -> ResourceHandle:
        name = self.parse_identifier_or_str_literal()
        return self._resources.setdefault(name, ResourceHandle(name))

    def _parse_resource(self, dialect_name: str, interface: OpAsmDialectInterface) -> None:
        handle = self._parse_dialect_resource_handle(dialect_name, interface)
        self.parse_punctuation(":")
        start, blob = self.pos, self.parse_str_literal()
        if handle.blob is not None:
            self.raise_error(f"the resource '{handle}' is given twice", start)
        if not _BLOB.fullmatch(blob):
            self.raise_error("a resource is 0x and pairs of hex digits, of which four give its alignment", start)
        handle.blob = blob

    def _parse_external_resources(self) -> None:
        def table(value: Callable[[], T]) -> dict[str, T]:
            def entry() -> tuple[str, T]:
                key = self.parse_identifier_or_str_literal()
                self.parse_punctuation(":")
                return key, value()

            return dict(self.parse_comma_separated_list(self.Delimiter.BRACES, entry))

        def setting() -> str | bool:
            text = self.parse_optional_str_literal()
            return self.parse_boolean() if text is None else text

        self.external |= table(lambda: table(setting))

    def _get_op_by_name(self, name: str) -> type[Operation]:
        # MLIR's generic form can be newer than xDSL's definition of an op, or name one that xDSL lacks.
        if is_upstream(name) and _GENERIC_OP.match(self.lexer.input.content, self._op_start):
            return _opaque_op(name)
        found = self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack)
        if found is None:
            hint = "ops of other dialects need generic form and --allow-unregistered-dialect"
            if is_upstream(name):
                self.raise_error(f"cannot read the custom syntax of {name!r}; {USE_IREE}", self._op_start)
            if dialect := self.ctx.get_optional_dialect(name.partition(".")[0]):
                hint = suggest(name, [op.name for op in dialect.operations])
            self.raise_error(f"unknown op {name!r}; {hint}", self._op_start)
        return found

    @cached_property
    def _location_aliases(self) -> dict[str, int]:
        return {match[1]: match.end() for match in _LOCATION_ALIAS.finditer(self.lexer.input.content)}

    def _parse_location(self) -> LocationAttr:
        """MLIR defines the aliases of locations after their uses, at the end of the file."""
        token = self._current_token
        if token.kind is not MLIRTokenKind.HASH_IDENT or token.text not in self._location_aliases:
            return super()._parse_location()
        self._resume_from(self._location_aliases[token.text])
        location = self.expect(self.parse_optional_location, "expected a location")
        self._resume_from(token.span.end)
        return location
