"""Fixes the sizes that a model leaves open."""

from collections.abc import Mapping

from npu.compiler.frontends.onnx.elements import dtype_of
from npu.compiler.frontends.onnx.model import Graph, Input
from npu.dialects.errors import NpuError, suggest
from npu.dialects.tensors import Array, DType, Shape, Spec

_EXAMPLE_SIZE = 128
_MAX_SIZE = (1 << 63) - 1


def known_shapes(
    graph: Graph, shapes: Mapping[str, Shape], bound: Mapping[str, Array], sample: Mapping[str, Array]
) -> dict[str, Shape]:
    """The shapes that were given, and else those of bound values and of the sample."""
    ports = {port.name: port for port in graph.inputs}
    extra = [name for name in sample if name not in ports]
    known = {name: array.shape for name, array in sample.items() if name in ports}
    for name, value in bound.items():
        if name not in ports:
            raise NpuError(f"the model has no input {name!r} to bind; {suggest(name, ports)}")
        if value.ndim or (ports[name].shape is None and name not in known):
            known[name] = value.shape
    needed = [port.name for port in graph.inputs if 0 not in (port.shape or ()) and port.name not in bound]
    if extra and (missing := [name for name in needed if name not in sample and name not in shapes]):
        raise NpuError(f"the model has no input {extra[0]!r}; {suggest(extra[0], missing)}")
    return known | dict(shapes)


def input_specs(graph: Graph, shapes: Mapping[str, Shape], dims: Mapping[str, int]) -> dict[str, Spec]:
    """A symbol that one input's shape fixes is fixed for all inputs."""
    ports = {port.name: port for port in graph.inputs}
    dtypes = {name: _dtype(port) for name, port in ports.items()}
    symbols = {size for port in graph.inputs for size in port.shape or () if isinstance(size, str)}
    bound: dict[str, tuple[int, str]] = {}
    for symbol, size in dims.items():
        if symbol not in symbols:
            raise NpuError(f"the model has no symbolic size {symbol!r}; {suggest(symbol, symbols)}")
        bound[symbol] = _checked(size, symbol), f"--dim {symbol}={size}"
    for name, shape in shapes.items():
        if name not in ports:
            raise NpuError(f"the model has no input {name!r}; {suggest(name, ports)}")
        _bind(ports[name], tuple(_checked(size, name) for size in shape), bound)

    specs, unbound = {}, []
    for name, port in ports.items():
        declared = shapes.get(name, port.shape)
        sizes = [bound[size][0] if isinstance(size, str) and size in bound else size for size in declared or ()]
        fixed = tuple(int(size) for size in sizes if size is not None and not isinstance(size, str))
        if declared is None or len(fixed) < len(sizes):
            unbound.append(port._replace(shape=None if declared is None else tuple(sizes)))
        specs[name] = Spec(fixed, dtypes[name])
    if unbound:
        raise NpuError(_unbound_message(unbound))
    return specs


def _dtype(port: Input) -> DType:
    if port.element is None:
        raise NpuError(f"input {port.name!r} is not a tensor; export the model with tensors as its inputs")
    try:
        return dtype_of(port.element)
    except NpuError as error:
        raise NpuError(f"input {port.name!r}: {error.message}; use floats, integers or booleans") from None


def _checked(size: int, owner: str) -> int:
    if not 0 <= size <= _MAX_SIZE:
        raise NpuError(f"{size} cannot be a size of {owner!r}; give a number from 0 to 2^63 - 1")
    return int(size)


def _text(shape: tuple[int | str | None, ...] | None) -> str:
    return "of unknown rank" if shape is None else f"[{', '.join('?' if n is None else str(n) for n in shape)}]"


def _bind(port: Input, shape: Shape, bound: dict[str, tuple[int, str]]) -> None:
    if port.shape is None:
        return
    pairs = list(zip(port.shape, shape, strict=False))
    if len(shape) != len(port.shape) or any(isinstance(declared, int) and declared != n for declared, n in pairs):
        raise NpuError(f"input {port.name!r} is {_text(port.shape)} in the model, so it cannot be {_text(shape)}")
    origin = f"the shape {_text(shape)} of {port.name!r}"
    for symbol, size in pairs:
        if isinstance(symbol, str) and bound.setdefault(symbol, (size, origin))[0] != size:
            earlier, source = bound[symbol]
            raise NpuError(f"{symbol!r} is {earlier} by {source} but {size} by {origin}; make them agree")


def _unbound_message(ports: list[Input]) -> str:
    sizes = dict.fromkeys(size for port in ports for size in port.shape or (None,) if not isinstance(size, int))
    first = ports[0]

    def example(axis: int, size: int | str | None) -> int:
        return size if isinstance(size, int) else _EXAMPLE_SIZE if axis else 1

    shape = "x".join(str(example(*entry)) for entry in enumerate(first.shape or (None, None)))
    ways = [f"--shape {first.name}={shape}", "--inputs sample.npz"]
    if None not in sizes:
        leading = [port.shape[0] for port in ports if port.shape]
        ways.insert(1, " ".join(f"--dim {symbol}={1 if symbol in leading else _EXAMPLE_SIZE}" for symbol in sizes))
    listed = "".join(f"\n  input {port.name!r} is {_text(port.shape)}" for port in ports)
    return f"every size must be fixed before compiling, but{listed}\nfix them with {', or '.join(ways)}"
