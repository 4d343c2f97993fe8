"""Modules to and from text and files. What is read has been verified, and errors point into the text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import ParseError, VerifyException

from npu.compiler.storage.arrays import read_arrays
from npu.compiler.storage.files import Contents, is_stream, write_together, write_whole
from npu.compiler.storage.weights import (
    EmbeddedWeights,
    WeightsFile,
    require_replaceable,
    serialize,
    sibling_of,
    stored_constants,
)
from npu.compiler.text import foreign
from npu.compiler.text.parser import USE_IREE, SourceParser
from npu.compiler.text.printer import CanonicalPrinter
from npu.compiler.text.resources import INPUTS, WEIGHTS, Resources, as_blob, embedded
from npu.dialects import facts
from npu.dialects.context import DIALECTS, NpuContext
from npu.dialects.encoding import decode_text
from npu.dialects.errors import NpuError
from npu.dialects.ir import OpError, node_name
from npu.dialects.nn.data import Lookup
from npu.dialects.tensors import Array
from npu.dialects.verify import verify
from npu.passes.pipeline import paused_gc

_OUR_OP = re.compile(r"= *nn\.")


class SourceError(NpuError):
    """A rejection at a place in the text."""

    def __init__(self, message: str, name: str, line: int, column: int) -> None:
        super().__init__(message, f"{name}:{line}:{column}")
        self.line, self.column = line, column


class _Context(NpuContext):
    """Also reads the attributes of format version 1, so that their ops can be upgraded."""

    has_version1_attributes = False

    def get_optional_attr(self, name: str) -> type[Attribute] | None:
        if (found := super().get_optional_attr(name)) or name.partition(".")[0] not in DIALECTS:
            return found
        from npu.compiler.text.version1 import ATTRIBUTES

        self.has_version1_attributes |= name in ATTRIBUTES
        return ATTRIBUTES.get(name)


@dataclass
class Source:
    """Text that holds a module. Once parsed, it knows where each op stood, though their locations do not say."""

    text: str
    name: str = "<string>"
    first_line: int = 1
    lowered: foreign.Lowered | None = None
    """IREE's text, which is read in place of the user's. Then only the ops' locations say where they came from."""
    resources: Resources = field(default_factory=dict, init=False, repr=False)
    _positions: dict[Operation, int] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def decode(data: bytes, name: str) -> "Source":
        if data.startswith(foreign.BYTECODE):
            return Source("", name, lowered=foreign.as_generic_linalg(data, name))
        try:
            return Source(decode_text(data), name)
        except UnicodeDecodeError as error:
            raise NpuError(
                f"not MLIR text: byte {error.start} is not UTF-8; a model must go through `npu import` first", name
            ) from None

    @staticmethod
    def read(path: str | Path) -> "Source":
        try:
            return Source.decode(Path(path).read_bytes(), str(path))
        except OSError as error:
            raise NpuError(f"cannot read the file: {error.strerror}", str(path)) from None

    def parse(self, weights: Lookup | None = None, allow_unregistered: bool = False) -> ModuleOp:
        """Weights that the text holds are used in place of `weights`."""
        lookups = [weights] if weights else []
        context = _Context(lambda key, spec: lookups[-1](key, spec) if lookups else None)
        context.allow_unregistered = allow_unregistered
        with paused_gc(), self.locating_errors():
            module = self._parse_or_lower(context)
            _upgrade(module, context)
            if (data := embedded(self.resources, WEIGHTS)) is not None:
                lookups.append(EmbeddedWeights(self.name, data))
            verify(module)
        return module

    def inputs(self, path: str | None) -> dict[str, Array] | None:
        """The arrays in a file that the user named, or else any that the parsed text holds."""
        if path is not None:
            return read_arrays(path)
        data = embedded(self.resources, INPUTS)
        return None if data is None else read_arrays(self.name, data)

    def _parse_or_lower(self, context: NpuContext) -> ModuleOp:
        dialect = None if context.allow_unregistered else foreign.foreign_dialect(self.text)
        if dialect is None and not self.lowered:
            try:
                return self._parse(context)
            except SourceError as error:
                if USE_IREE not in error.message or not foreign.is_installed():
                    raise
                if _OUR_OP.search(self.text):
                    error.message = error.message.replace(USE_IREE, "write it in the generic form")
                    raise
        if not self.lowered:
            data = ("\n" * (self.first_line - 1) + self.text).encode()
            self.lowered = foreign.as_generic_linalg(data, self.name, dialect)
        try:
            module = Source(self.lowered.text, self.name)._parse(context)
        except SourceError as error:
            raise NpuError(f"once IREE has lowered it, this cannot be read: {error.message}", self.name) from None
        with suppress(VerifyException):  # A port that is no static tensor is refused later.
            self.lowered.repair(module)
        return module

    def _parse(self, context: NpuContext) -> ModuleOp:
        parser = None
        try:
            parser = SourceParser(context, self.text, self.name)
            self._positions, self.resources = parser.positions, parser.external
            module = parser.parse_module()
        except ParseError as error:
            self._require_known_format_in_text()
            if parser and error.msg.startswith("values used but not") and (use := parser.undefined_value()):
                raise self.error_at(use.start, f"use of undefined value {use.text}") from None
            raise self.error_at(error.span.start, error.msg) from None
        except Exception as error:
            # xDSL rejects some text with whatever exception its constructors happen to raise.
            cause = "the text is nested too deeply" if isinstance(error, RecursionError) else str(error)
            raise self.error_at(parser.pos if parser else 0, cause or "this is not valid here") from None
        self._positions.setdefault(module, min(self._positions.values(), default=0))
        return module

    def _require_known_format_in_text(self) -> None:
        """Text from a later version may well fail to parse, and then the version is the thing to report."""
        match = re.search(r"npu\.format_version = (\d{1,9})", self.text)
        if match and int(match[1]) > facts.FORMAT_VERSION:
            raise self.error_at(match.start(), _unknown_format(int(match[1])))

    def error_at(self, position: int, message: str) -> SourceError:
        line = self.first_line + self.text.count("\n", 0, position)
        return SourceError(message, self.name, line, position - self.text.rfind("\n", 0, position))

    def error_on(self, op: Operation, message: str) -> SourceError:
        """An op that a pass made is reported at the op whose location it took, or else at what holds it."""
        if (name := node_name(op.location)) is not None:
            message = f"node {name!r}: {message}"
        position = self._positions.get(op)
        if position is None:
            position = next((at for old, at in self._positions.items() if old.location is op.location), None)
        while position is None and (parent := op.parent_op()) is not None:
            op, position = parent, self._positions.get(parent)
        return self.error_at(position or 0, message)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Within this, an error about an op of the module is raised with the op's place in the text."""
        try:
            yield
        except OpError as error:
            if self.lowered:
                raise
            raise self.error_on(error.op, error.message) from None


def _unknown_format(version: object) -> str:
    return (
        f"the IR has format version {version}, but this npu-opt reads only up to {facts.FORMAT_VERSION}; "
        "upgrade npu-opt, or compile the model again"
    )


def _upgrade(module: ModuleOp, context: _Context) -> None:
    """Text that was written by hand states no version, so it is known by what it holds."""
    version = facts.recall(module, "format_version", facts.FORMAT_VERSION)
    if not isinstance(version, int) or version > facts.FORMAT_VERSION:
        raise OpError(module, _unknown_format(version))
    if context.has_version1_attributes:
        from npu.compiler.text.version1 import upgrade

        upgrade(module)
    if version < facts.FORMAT_VERSION:
        facts.record(module, "format_version", facts.FORMAT_VERSION)


def find_weights(path: str | Path | None, weights: str | Path | None = None) -> WeightsFile | None:
    """The file that the user named, which must exist, or else the sibling of the IR at `path`, which need not."""
    if weights is None:
        return None if path is None else WeightsFile(sibling_of(Path(path)))
    if not Path(weights).is_file():
        raise NpuError("there is no such weights file", str(weights))
    return WeightsFile(weights)


def parse_module(text: str, name: str = "<string>", weights: Lookup | None = None) -> ModuleOp:
    return Source(text, name).parse(weights)


def read_module(path: str | Path, weights: str | Path | None = None) -> ModuleOp:
    return Source.read(path).parse(find_weights(path, weights))


def print_module(
    module: ModuleOp, generic: bool = False, debuginfo: bool = False, resources: Resources | None = None
) -> str:
    printer = CanonicalPrinter(generic, debuginfo)
    with paused_gc():
        printer.print_module(module)
    printer.print_resources(resources or {})
    return printer.text() + "\n"


def embedded_weights(module: ModuleOp) -> dict[str, str]:
    """The resource that lets the text of a module stand alone."""
    constants = stored_constants([module])
    return {WEIGHTS: as_blob(b"".join(serialize(constants)))} if constants else {}


def module_files(module: ModuleOp, name: str) -> dict[str, Contents]:
    """The IR, with its locations, and its weights if it has any, as `write_folder` takes them."""
    files = _files(print_module(module, debuginfo=True), [module], Path(name))
    return {str(path): contents for path, contents in files.items()}


def _files(text: str, modules: Sequence[ModuleOp], path: Path) -> dict[Path, Contents]:
    constants = stored_constants(modules)
    return {sibling_of(path): serialize(constants), path: text} if constants else {path: text}


def write_text(text: str, modules: Sequence[ModuleOp], path: str | Path) -> None:
    """Write the text of some modules, and their weights beside it. A device or a pipe gets only the text."""
    path = Path(path)
    if is_stream(path):
        write_whole(path, text)
        return
    files = _files(text, modules, path)
    if len(files) > 1:
        require_replaceable(sibling_of(path))
    write_together(files)


def write_module(module: ModuleOp, path: str | Path, generic: bool = False, debuginfo: bool = True) -> None:
    write_text(print_module(module, generic, debuginfo), [module], path)
