"""The arithmetic in a kernel, counted from its ops' iteration spaces."""

from math import prod
from typing import NamedTuple

from npu.dialects import nn
from npu.dialects.nn.composites import Composite
from npu.dialects.nn.operator import array_spec
from npu.dialects.tensors import Array, Spec, is_float
from npu.dialects.tile import MATRIX, KernelOp, Layout, Tile
from npu.dialects.tile.layout import CROUTON_DEPTH

VECTOR_BYTES = 128
_APPROXIMATED = frozenset(("div", "erf", "exp", "log", "pow", "sigmoid", "sin", "cos", "sqrt", "tanh"))
_POLYNOMIAL_INSTRUCTIONS = 8
"""A guess at a function that the vector unit lacks: a reduction of the range, then a short polynomial."""


class Arithmetic(NamedTuple):
    is_float: bool
    macs: int
    """Useful multiply-accumulates, on either unit."""
    matrix_macs: float
    """Those that the matrix unit performs: with padding, and with a 16-bit integer factor as two 8-bit ones."""
    vector_instructions: float


def arithmetic(kernel: KernelOp, result: Layout) -> Arithmetic:
    """`result` is the layout that the kernel writes, whose padding the matrix unit computes too."""
    ops = kernel.compute_ops
    macs = sum(op.operator.macs(*op.operand_specs) for op in ops)
    product = next((op for op in ops if op.operator.macs(*op.operand_specs)), None)
    if kernel.engine == MATRIX and product:
        factors = product.operand_specs[:2]
        floats = is_float(factors[0].dtype)
        depth = macs / product.spec.size
        padding = Tile(kernel.result_spec, Layout(result.roles)).nbytes / kernel.result_spec.nbytes
        padding *= -(-depth // CROUTON_DEPTH) * CROUTON_DEPTH / depth
        passes = 1 if floats else prod(factor.dtype.itemsize for factor in factors)
        # The matrix unit has no exponential, so the vector unit makes the weights of a streamed softmax.
        streams = isinstance(product.operator, nn.OnlineSoftmax)
        lanes = _operations(nn.Softmax((factors[0].rank - 1,)), factors[0]) if streams else 0
        return Arithmetic(floats, macs, macs * padding * passes, lanes * factors[0].dtype.itemsize / VECTOR_BYTES)
    # Lanes are as wide as the data in memory. Small operands, such as a bias, do not count.
    bulk = max(kernel.parameters, key=lambda spec: spec.size).dtype, kernel.result_spec.dtype
    lanes = sum(_operations(op.operator, *op.operand_specs) for op in ops)
    return Arithmetic(any(map(is_float, bulk)), macs, 0, lanes * max(dtype.itemsize for dtype in bulk) / VECTOR_BYTES)


def _operations(operator: nn.Operator, *operands: Spec) -> int:
    """Scalar operations. A view is only a way to address its operand."""
    if isinstance(operator, Composite):
        counter = _Counter()
        operator.decompose(counter, counter.value(operands[0]))
        return counter.operations
    if operator.kind is nn.Kind.VIEW:
        return 0
    points = prod(nn.space_of(operator, *operands).extents)
    return points * (_POLYNOMIAL_INSTRUCTIONS if operator.name in _APPROXIMATED else 1)


class _Counter:
    """An `Emitter` of numbered values that counts each distinct expression once."""

    def __init__(self) -> None:
        self.operations = 0
        self._specs: list[Spec] = []
        self._known: dict[tuple[object, ...], int] = {}

    def __call__(self, operator: nn.Operator, *operands: int) -> int:
        key = operator, *operands
        if key not in self._known:
            specs = list(map(self.spec, operands))
            self.operations += _operations(operator, *specs)
            self._known[key] = self.value(nn.infer(operator, *specs))
        return self._known[key]

    def value(self, spec: Spec) -> int:
        self._specs.append(spec)
        return len(self._specs) - 1

    def constant(self, value: Array) -> int:
        return self.value(array_spec(value))

    def spec(self, value: int) -> Spec:
        return self._specs[value]
