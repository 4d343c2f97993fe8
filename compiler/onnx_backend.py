"""ONNX's backend interface: each model is compiled for a chip and run on its simulator.

The module itself can be given to `onnx.backend.test.BackendTest`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from npu.compiler.compilation import compile
from npu.compiler.frontends.onnx import NotConstant
from npu.compiler.program import Program
from npu.dialects.errors import NpuError
from npu.dialects.tensors import Array

_DEFAULTS = {"target": "sm8650", "precision": "keep"}
_TOLERANCES = ("rtol", "atol")
"""The standard's runner hands its own options to `prepare` too."""


class Prepared(BackendRep):
    """A model that is compiled when it first runs, and again whenever what the program was made for changes.

    That is the shapes of the inputs, and the values of those named in `bound`, which decide a shape or a branch.
    """

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self.model, self.options = model, options
        weights = {weight.name for weight in model.graph.initializer}
        self.names = [port.name for port in model.graph.input if port.name not in weights]
        self.bound: list[str] = []
        self._latest: tuple[object, Program] | None = None

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is one array, a list in the model's order, or a dict. Results can be had by position or by name."""
        arrays = self._named(inputs)
        outputs = self.program(arrays).run(arrays)
        names = [port.name for port in self.model.graph.output]
        return namedtupledict("Outputs", names)(*(outputs[name] for name in names))

    def program(self, arrays: Mapping[str, Array]) -> Program:
        while self._latest is None or self._latest[0] != self._key(arrays):
            try:
                self._latest = self._key(arrays), self._compile(arrays)
            except NotConstant as error:
                self.bound += dict.fromkeys(error.inputs)
        return self._latest[1]

    def _key(self, arrays: Mapping[str, Array]) -> object:
        return [(arrays[name].shape, arrays[name].tobytes() if name in self.bound else None) for name in self.names]

    def _compile(self, arrays: Mapping[str, Array]) -> Program:
        shapes = {name: arrays[name].shape for name in self.names}
        bind = {**self.options.get("bind", {}), **{name: arrays[name] for name in self.bound}}
        return compile(self.model, **{**self.options, "shapes": shapes, "bind": bind})

    def _named(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            listed = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(listed) != len(self.names):
                raise NpuError(f"the model takes the inputs {self.names}, but {len(listed)} were given")
            inputs = dict(zip(self.names, listed, strict=True))
        for name in self.names:
            if not isinstance(inputs.get(name), np.ndarray | np.generic):
                raise NpuError(f"input {name!r} must be given as a NumPy array; sequences and maps are not supported")
        return {name: np.asarray(inputs[name]) for name in self.names}


class NpuBackend(Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """The keywords are those of `compile`, but the target is sm8650 and the precision "keep" unless given."""
        if not cls.supports_device(device):
            raise NpuError(f"cannot run on {device!r}: the simulator runs on 'CPU'; choose the chip with `target`")
        return Prepared(model, _DEFAULTS | {name: value for name, value in kwargs.items() if name not in _TOLERANCES})

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Sequence[Array], device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input that the node names. `opset_version` is by default the newest."""
        helper = onnx.helper
        arrays = dict(zip(filter(None, node.input), inputs, strict=True))
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], node.op_type, ports, results), opset_imports=[opset])
        return cls.run_model(model, arrays, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible = NpuBackend.is_compatible
prepare = NpuBackend.prepare
run_model = NpuBackend.run_model
run_node = NpuBackend.run_node
supports_device = NpuBackend.supports_device
