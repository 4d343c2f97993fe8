"""An ONNX graph that knows its shapes, and the random choices that grow it layer by layer."""

from math import prod

import numpy as np
import onnx
from onnx import helper

from npu.dialects.tensors import BF16
from support.onnx_graphs import Net

MAX_ELEMENTS = 80_000
"""Layers that enlarge a tensor are skipped beyond this many elements, times `size`."""


class ShapedNet(Net):
    """ONNX's own inference gives each value its type as it is made. Python's floats become constants of `dtype`."""

    def __init__(self, seed, dtype):
        # Convolutions take bf16 from opset 22, in which onnxruntime lacks the random ops that tolerances need.
        super().__init__(22 if dtype == BF16 else 21, seed)
        self.dtype, self.types, self.integers = dtype, {}, {}

    def shape(self, x):
        return tuple(dim.dim_value for dim in self.types[x].tensor_type.shape.dim)

    def rank(self, x):
        return len(self.shape(x))

    def feed(self, array):
        name = self.input(f"x{len(self.inputs)}", array)
        self.types[name] = self.inputs[-1].type
        return name

    def constant(self, value):
        name = super().constant(np.array(value, self.dtype) if isinstance(value, float) else value)
        tensor = self.initializers[-1]
        self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if tensor.data_type == onnx.TensorProto.INT64:
            self.integers[name] = tensor
        return name

    def op(self, op_type, *inputs, **attributes):
        results, node = super().op(op_type, *inputs, **attributes), self.nodes[-1]
        schema = onnx.defs.get_schema(op_type, self.opset)
        types = {name: self.types[name] for name in node.input if name}
        known = {name: self.integers[name] for name in types if name in self.integers}
        self.types |= onnx.shape_inference.infer_node_outputs(schema, node, types, known)
        return results

    def graph(self, *outputs):
        ports = [helper.make_value_info(name, self.types[name]) for name in outputs]
        return helper.make_graph(self.nodes, "random", self.inputs, ports, self.initializers)


class Generator(ShapedNet):
    """A subclass has `start()` and names its layers, each a function of a value. One named twice comes twice as often.

    A layer reads the last value or, as a branch, an earlier one. What no layer reads is an output.
    """

    layers = ()

    def __init__(self, seed, dtype, size):
        super().__init__(seed, dtype)
        self.size, self.history, self.exposed = size, [], []
        self.choices, self.picks, self.deviant = np.random.default_rng([seed, 2]), 0, None

    def generate(self, count, without):
        x, names = self.start(), [name for name in self.layers if name not in without]
        for _ in range(count):
            self.history.append(x)
            if self.one_in(6):
                self.expose(x)
                x = self.pick(*self.history)
            layer = getattr(self, self.pick(*names))
            x = self.twins(layer, x) if self.one_in(5) else layer(x)
        extras = [self.pick(*self.history) for _ in range(self.pick(0, 0, 1))]
        results = dict.fromkeys([x, *self.exposed, *extras])
        return self.model(*(self.op("Identity", y, name=f"y{i}") for i, y in enumerate(results))), self.sample

    def rewinder(self):
        """A function that takes both random streams back to where they are now."""
        states = [(stream, stream.state) for stream in (self.rng.bit_generator, self.choices.bit_generator)]

        def rewind():
            for stream, state in states:
                stream.state = state

        return rewind

    def twins(self, layer, x):
        """The layer twice, with the same weights and all but one choice the same: work that must not be shared."""
        rewind, before = self.rewinder(), self.picks
        first = layer(x)
        self.deviant = self.picks + 1 + int(self.rng.random() * (self.picks - before))
        rewind()
        second = layer(x)
        self.deviant = None
        return self.join(first, second)

    def join(self, a, b):
        """A value to go on with. Either it is made of both, or both are outputs."""
        if self.shape(a) == self.shape(b) and self.one_in(3):
            return self.blend(a, b)
        self.exposed += a, b
        return b

    def blend(self, a, b):
        return self.op("Sub", a, self.op("Mul", b, 0.5))

    def expose(self, x):
        """Makes a value an output, whatever else reads it."""
        self.exposed.append(x)

    def pick(self, *choices):
        index = int(self.choices.random() * len(choices))
        self.picks += len(choices) > 1
        return choices[(index + (self.picks == self.deviant)) % len(choices)]

    def one_in(self, count):
        return self.pick(True, *[False] * (count - 1))

    def extent(self, *choices, axes=1):
        """One of `axes` lengths that together scale with the graph's size."""
        return max(2, round(self.pick(*choices) * self.size ** (1 / axes)))

    def sides(self, heights, widths):
        """Half of these are square, where an axis taken for the other changes no shape."""
        height = self.extent(*heights, axes=2)
        return height, self.pick(height, self.extent(*widths, axes=2))

    def has_room(self, x, growth):
        return prod(self.shape(x)) * growth <= MAX_ELEMENTS * self.size

    def normal(self, shape, spread=1.0, mean=0.0):
        return np.asarray(self.rng.normal(mean, spread, shape)).astype(self.dtype)

    def earlier(self, x, fits):
        """An earlier value whose shape `fits`, or else `x`."""
        return self.pick(*[value for value in self.history if value != x and fits(self.shape(value))] or [x])
