"""Attention over a growing KV cache on the Neural Engine, whose tasks all have fixed sizes.

The cache is a list of equal chunks in DRAM. One set of tasks merges a chunk into a running softmax, and is submitted
once for each chunk with other addresses in the BARs. Nothing is compiled again as the cache grows.
"""

from types import EllipsisType

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block

from npu.compiler.pipelines import AnePipeline
from npu.compiler.simulate.ane.driver import Driver
from npu.dialects import nn
from npu.dialects.ane import ProgramOp
from npu.dialects.errors import NpuError
from npu.dialects.ir import new_module
from npu.dialects.tensors import F16, Array, Spec, tensor_type
from npu.passes.pipeline import run_pipeline

_STATE = ("answer", "peak", "total")
_INPUTS = ("queries", "keys", "values", "mask", *_STATE)
_MAX_TOKENS = 1 << 14
"""The sum of the weights can reach the number of tokens, and its reciprocal must be a normal fp16 number."""


def chunk_module(heads: int, queries: int, depth: int, chunk: int) -> ModuleOp:
    """From the answer, the largest score and the sum of the weights so far, to those with one more chunk."""
    rows, cached, statistic = (heads, queries, depth), (heads, chunk, depth), (heads, queries, 1)
    shapes = (rows, cached, cached, (1, 1, chunk), rows, statistic, statistic)
    block = Block(arg_types=[tensor_type(Spec(shape, F16)) for shape in shapes])
    build, (q, keys, values, mask, answer, peak, total) = nn.Builder(block), block.args
    scaled = build(nn.Mul(), q, build.constant(np.array(depth**-0.5, F16)))
    scores = build(nn.Add(), build(nn.MatMul(), scaled, build(nn.Transpose((0, 2, 1)), keys)), mask)
    new_peak = build(nn.Maximum(), peak, build(nn.Reduce("max", (2,)), scores))
    weights = build(nn.Exp(), build(nn.Sub(), scores, new_peak))
    earlier = build(nn.Mul(), total, build(nn.Exp(), build(nn.Sub(), peak, new_peak)))
    new_total = build(nn.Add(), earlier, build(nn.Reduce("sum", (2,)), weights))
    kept = build(nn.Mul(), answer, build(nn.Div(), earlier, new_total))
    added = build(nn.MatMul(), build(nn.Div(), weights, new_total), values)
    block.add_op(ReturnOp(build(nn.Add(), kept, added), new_peak, new_total))
    return new_module(block, _INPUTS, [f"new_{name}" for name in _STATE])


class CachedAttention:
    """`softmax(q @ keys.T / sqrt(depth)) @ values` for each head, over all that has been appended, in the emulator."""

    def __init__(self, heads: int, depth: int, queries: int = 1, chunk: int = 64, target: str = "m1") -> None:
        if min(heads, depth, queries, chunk) < 1:
            raise NpuError("heads, depth, queries and chunk must all be at least 1")
        self.module = chunk_module(heads, queries, depth, chunk)
        run_pipeline(self.module, AnePipeline(target).passes())
        self.image = next(op for op in self.module.walk() if isinstance(op, ProgramOp)).image()
        self.length, self.driver = 0, Driver()
        self._program, self._surfaces = self.driver.load(self.image), dict(zip(_INPUTS, self.image.inputs, strict=True))
        self._chunks: list[dict[str, int]] = []
        self._queries = self.driver.allocate(self._surfaces["queries"])
        self._states = [{name: self.driver.allocate(self._surfaces[name]) for name in _STATE} for _ in range(2)]
        self._heads, self._depth, self._chunk, self._rows = heads, depth, chunk, queries

    def append(self, keys: Array, values: Array) -> None:
        """Both are heads x tokens x depth. Only the chunks that they fall in are written."""
        tokens = keys.shape[1] if keys.ndim == 3 else 0
        self._require("keys and values", [keys, values], (self._heads, tokens, self._depth))
        if self.length + tokens > _MAX_TOKENS:
            raise NpuError(f"the cache holds at most {_MAX_TOKENS} tokens, not {self.length + tokens}")
        done = 0
        while done < tokens:
            start = self.length % self._chunk
            count = min(self._chunk - start, tokens - done)
            if not start:
                empty = {"keys": 0.0, "values": 0.0, "mask": -np.inf}
                self._chunks.append({name: self._filled(name, fill) for name, fill in empty.items()})
            for name, part in (("keys", keys), ("values", values)):
                self._update(name, np.s_[0, :, start : start + count], part[:, done : done + count])
            self._update("mask", np.s_[..., start : start + count], np.zeros(()))
            self.length, done = self.length + count, done + count

    def attend(self, queries: Array) -> Array:
        """For heads x queries x depth. Each query sees the whole cache."""
        self._require("queries", [queries], (self._heads, self._rows, self._depth))
        if not self.length:
            raise NpuError("the cache is empty; append keys and values first")
        self.driver.write(self._queries, self._surfaces["queries"], queries.astype(F16))
        old, new = self._states
        for name, fill in zip(_STATE, (0.0, np.finfo(F16).min, 0.0), strict=True):
            self.driver.write(old[name], self._surfaces[name], np.full(self._surfaces[name].shape, fill, F16))
        for chunk in self._chunks:
            bars = {self._surfaces[name].bar: at for name, at in {"queries": self._queries, **chunk, **old}.items()}
            bars |= {surface.bar: new[name] for name, surface in zip(_STATE, self.image.outputs, strict=True)}
            self.driver.submit(self._program, bars)
            self.driver.wait()
            old, new = new, old
        return self.driver.read(old["answer"], self.image.outputs[0]).reshape(queries.shape)

    def _filled(self, name: str, fill: float) -> int:
        return self.driver.allocate(self._surfaces[name], np.full(self._surfaces[name].shape, fill, F16))

    def _update(self, name: str, where: tuple[int | slice | EllipsisType, ...], part: Array) -> None:
        address, surface = self._chunks[-1][name], self._surfaces[name]
        contents = self.driver.read(address, surface)
        contents[where] = part
        self.driver.write(address, surface, contents)

    @staticmethod
    def _require(what: str, arrays: list[Array], shape: tuple[int, ...]) -> None:
        for array in arrays:
            if array.shape != shape:
                raise NpuError(f"{what} must have the shape {list(shape)}, not {list(array.shape)}")
