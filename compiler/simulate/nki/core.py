"""One NeuronCore: `nl.ndarray` and the `nisa` calls, each computed from the dialect's definition of it."""

from collections import Counter
from dataclasses import fields, replace
from functools import lru_cache, partial
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import numpy as np

from npu.compiler.simulate.nki.indirect import NumberedRows
from npu.compiler.simulate.nki.launch import Launch
from npu.compiler.simulate.nki.tensors import ACCUMULATING, PRIVATE, UNWRITTEN, WRITTEN, Allocation, TrackedTensor
from npu.dialects import nki, nn
from npu.dialects.nki.arithmetic import ACTIVATIONS, ALU, COMPARISONS, DOMAINS
from npu.dialects.nki.instruction import GPSIMD, SCALAR, TENSOR, Instruction, Operand, check_use
from npu.dialects.nki.selection import LOWEST
from npu.dialects.nki.tiles import HBM, PSUM, SBUF, Tile, banks_of, check_capacity
from npu.dialects.syntax import require
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import BOOL, DTYPE_NAMES, F32, Array, DType, Shape

_MEMORIES = {"sbuf": SBUF, "psum": PSUM, "shared_hbm": HBM, "private_hbm": HBM}
_COMMANDS = ("idle", "reset", "reduce", "reset_reduce")
_OOB_MODES = ("error", "skip")
_OTHER_KEYWORDS = {
    "nc_matmul": {"accumulate"},
    "nc_transpose": {"engine"},
    "dma_transpose": {"axes"},
    "tensor_copy": {"engine"},
    "memset": {"engine"},
    "iota": {"offset", "channel_multiplier"},
    "affine_select": {"offset", "channel_multiplier", "cmp_op"},
    "tensor_reduce": {"axis", "keepdims", "negate"},
    "tensor_scalar_reduce": {"reduce_res", "reduce_cmd"},
    "range_select": {"reduce_op", "reduce_res", "reduce_cmd", "on_false_value"},
    "activation": {"reduce_op", "reduce_res", "reduce_cmd"},
}


class Core:
    def __init__(self, chip: TrainiumChip, launch: Launch, number: int) -> None:
        self.chip, self.launch, self.number = chip, launch, number
        self._shared: list[Allocation] = []
        self.clock = 0
        self.counters = Counter({"ddr_read_bytes": 0, "ddr_write_bytes": 0})
        self._tiles: list[tuple[str, int, Allocation]] = []
        self._sum_registers = np.full((chip.partitions, 1), np.nan, F32)
        self._vector_registers: Array | None = None

    def language(self) -> SimpleNamespace:
        dtypes = {dtype.name: dtype for dtype in DTYPE_NAMES if dtype.itemsize <= F32.itemsize} | {"bool_": BOOL}
        sizes = SimpleNamespace(pmax=self.chip.partitions, gemm_stationary_fmax=self.chip.partitions)
        sizes.gemm_moving_fmax = self.chip.max_moving
        words = {word: word for word in (*ALU, *COMPARISONS, *ACTIVATIONS, *_MEMORIES)}
        return SimpleNamespace(
            ndarray=self.allocate,
            ds=lambda start, size: slice(start, start + size),
            tile_size=sizes,
            program_id=lambda axis=0: self.number,
            num_programs=lambda axes=0: self.launch.cores,
            **dtypes,
            **words,
        )

    def isa(self) -> SimpleNamespace:
        # These are issued as an `activation` with a reduce command, and as a `dma_copy` of an access pattern.
        aliases = nki.ActivationReduce, nki.Indirect
        classes = [cls for cls in nki.instruction_classes().values() if not issubclass(cls, aliases)]
        calls = {cls.name: partial(self._execute, cls) for cls in classes}
        return SimpleNamespace(
            engine=SimpleNamespace(tensor=TENSOR, scalar=SCALAR, gpsimd=GPSIMD),
            core_barrier=self._barrier,
            reduce_cmd=SimpleNamespace(**{command: command for command in _COMMANDS}),
            oob_mode=SimpleNamespace(**{mode: mode for mode in _OOB_MODES}),
            **(calls | {nki.DmaCopy.name: self._copy}),
        )

    def argument(self, array: Array, is_returned: bool) -> TrackedTensor:
        """One that the kernel returns, it may change. That is a copy, so the caller's array stays as it is."""
        if is_returned:
            data = np.array(array, order="C", ndmin=1)
            return self._share(TrackedTensor(Allocation(HBM, data, 0, 0), data, np.full(data.shape, WRITTEN, np.uint8)))
        data = np.ascontiguousarray(array)
        states = np.broadcast_to(np.uint8(WRITTEN), data.shape)
        return TrackedTensor(Allocation(HBM, data, 0, 0, is_read_only=True), data, states)

    def allocate(self, shape: Shape, dtype: DType, buffer: str = "sbuf", name: str = "") -> TrackedTensor:
        require(buffer in _MEMORIES and isinstance(dtype, np.dtype), "nl.ndarray takes a type and a buffer from nl")
        memory = _MEMORIES[buffer]
        require(min(shape, default=0) > 0, f"shape {shape} is empty")
        if memory != HBM:
            require(len(shape) >= 2, f"a tile on the chip needs two axes or more, not shape {shape}")
            require(shape[0] <= self.chip.partitions, f"a tile has {shape[0]} partitions of {self.chip.partitions}")
            size = int(np.prod(shape[1:])) * dtype.itemsize
            check_capacity(self.chip, size * (memory == SBUF), banks_of(self.chip, size) * (memory == PSUM))
        allocation = Allocation(memory, np.zeros(shape, dtype), self.clock + 1, self.clock)
        if memory != HBM:
            self._tiles.append((memory, banks_of(self.chip, size) if memory == PSUM else size, allocation))
        tensor = TrackedTensor(allocation, allocation.data, np.zeros(shape, np.uint8))
        return self._share(tensor) if buffer == "shared_hbm" else tensor

    def _share(self, tensor: TrackedTensor) -> TrackedTensor:
        if self.launch.cores == 1:
            return tensor
        first = self.launch.tensors.setdefault(len(self._shared), tensor)
        require(
            (first.shape, first.dtype) == (tensor.shape, tensor.dtype),
            "the cores allocate different tensors in shared HBM",
        )
        self._shared.append(replace(tensor.allocation, data=first.data, mark=PRIVATE + self.number))
        return TrackedTensor(self._shared[-1], first.data, first.states)

    def _barrier(self, data: TrackedTensor, cores: tuple[int, ...]) -> None:
        require(self.launch.cores > 1 and cores == (0, 1), "core_barrier needs a launch on two cores, and cores=(0, 1)")
        require(data.allocation in self._shared, "core_barrier takes a tensor that was allocated in shared HBM")
        # Neither core may see the other's writes before both have come, nor go on before it can see them.
        self.launch.wait(self.number, place := self._shared.index(data.allocation))
        data.publish()
        self.launch.wait(self.number, place)

    def check_capacity(self) -> None:
        """A tile takes room from its allocation to its last use."""
        peaks = []
        for memory in (SBUF, PSUM):
            changes: Counter[int] = Counter()
            for _, size, tile in (entry for entry in self._tiles if entry[0] == memory):
                changes[tile.born] += size
                changes[tile.last_used + 1] -= size
            peaks.append(max(accumulate(changes[time] for time in sorted(changes)), default=0))
        check_capacity(self.chip, *peaks)

    def _execute(self, cls: type[Instruction], /, dst: TrackedTensor, name: str | None = None, **given: Any) -> None:
        instruction = cls(**{key: given.pop(key) for key in _field_names(cls) if key in given})
        if isinstance(instruction, nki.Filling) and given.get("engine") == GPSIMD:
            instruction = replace(instruction, gpsimd=True)
        slots = instruction.slots(self.chip)
        operands = [dst if slot.keyword == "dst" else given.pop(slot.keyword, slot.default) for slot in slots]
        pattern = None
        if isinstance(instruction, nki.Positional):
            pattern, operands[0] = operands[0], 0.0
        for slot, operand in zip(slots, operands, strict=True):
            require(
                isinstance(operand, TrackedTensor | float | int), f"{cls.name} needs {slot.keyword}, a tile or a number"
            )
        for key in given.keys() - _OTHER_KEYWORDS.get(cls.name, ()):
            require(False, f"{cls.name} has no keyword '{key}'")
        require(isinstance(dst, TrackedTensor), f"{cls.name} needs dst to be a tile")
        engines = (instruction.engine, *[SCALAR] * (cls is nki.TensorCopy and not self.chip.is_v2))
        require(given.get("engine") in (None, *engines), f"{self.chip.name} has no {cls.name} on that engine")
        if given.get("axes") not in (None, (1, 0)):
            self._transpose_squares(dst, operands[0], given["axes"])
            return
        _check(self.chip, instruction, dst.tile(), *[x.tile() if isinstance(x, TrackedTensor) else x for x in operands])
        self._tick(dst, *operands, given.get("reduce_res"))
        if isinstance(instruction, nki.Transfer):
            self._transfer(instruction, dst, operands[0])
            return
        values: list[Any] = [
            x.read().astype(F32, copy=False) if isinstance(x, TrackedTensor) else np.float32(x) for x in operands
        ]
        if isinstance(instruction, nki.Positional):
            values[0] = _ramp(dst.tile(), pattern, given.get("offset", 0), given.get("channel_multiplier", 0))
        if isinstance(instruction, nki.RangeSelect):
            values[0] = values[0] + np.arange(dst.tile().free, dtype=F32)
        if isinstance(instruction, nki.AffineSelect):
            test = given.get("cmp_op", "equal")
            require(test in COMPARISONS, f"cmp_op must be one of {', '.join(COMPARISONS)}")
            values[0] = np.where(COMPARISONS[test](values[0], 0), 0, -1)
        if isinstance(instruction, nki.NcMatmul):
            self._multiply(dst, instruction.reduce(*values), given.get("accumulate"))
        else:
            dst.write(np.asarray(self._compute(instruction, values, given), F32))

    def _tick(self, *used: object) -> None:
        self.clock += 1
        for tensor in used:
            if isinstance(tensor, TrackedTensor):
                tensor.allocation.last_used = self.clock

    def _copy(self, dst: Any, src: Any = None, oob_mode: str = "error", name: str | None = None, **given: Any) -> None:
        require(oob_mode in _OOB_MODES, "oob_mode must be nisa.oob_mode.error or nisa.oob_mode.skip")
        stores = isinstance(dst, NumberedRows)
        rows, tile = (dst, src) if stores else (src, dst)
        if not isinstance(rows, NumberedRows):
            require(oob_mode == "error", "only a transfer with a vector_offset can skip rows")
            self._execute(nki.DmaCopy, dst, src=src, **given)
            return
        require(isinstance(tile, TrackedTensor), "one end of a transfer with a vector_offset must be a plain tile")
        require(not given, lambda: f"dma_copy has no keyword '{min(given)}'")
        instruction, ends = (
            (nki.DmaScatter(), (rows.matrix, tile)) if stores else (nki.DmaGather(), (tile, rows.matrix))
        )
        _check(self.chip, instruction, *(x.tile() for x in (*ends, rows.numbers)))
        self._tick(tile, rows.numbers)
        self.counters["ddr_write_bytes" if stores else "ddr_read_bytes"] += rows.move(tile, stores, oob_mode == "skip")

    def _transfer(self, instruction: Instruction, dst: TrackedTensor, src: TrackedTensor) -> None:
        transposes = isinstance(instruction, nki.Transposing)
        dst.write(src.read().T if transposes else src.read())
        for key, tensor in (("ddr_read_bytes", src), ("ddr_write_bytes", dst)):
            self.counters[key] += tensor.data.nbytes * (tensor.allocation.memory == HBM)

    def _transpose_squares(self, dst: TrackedTensor, src: TrackedTensor, axes: Shape) -> None:
        """The first and last axes change places, for each entry of those between."""
        require(axes in ((2, 1, 0), nki.DmaTranspose.SQUARE_AXES), "axes must be (1, 0), (2, 1, 0) or (3, 1, 2, 0)")
        fits = isinstance(src, TrackedTensor) and len(src.shape) == len(axes)
        require(fits and dst.shape == tuple(src.shape[x] for x in axes), f"dst is not src with its axes as {axes}")
        for middle in np.ndindex(src.shape[1:-1]):
            self._execute(nki.DmaTranspose, dst[:, *middle, :], src=src[:, *middle, :])

    def _multiply(self, dst: TrackedTensor, product: Array, accumulate: bool | None) -> None:
        """`None` overwrites on the first touch and adds afterwards."""
        if accumulate is None:
            accumulate = bool((dst.states != UNWRITTEN).any())
        if accumulate:
            require((dst.states == ACCUMULATING).all(), "accumulates where no matrix instruction has started a sum")
            product += dst.read()
        dst.write(product, ACCUMULATING)

    def _compute(self, instruction: Instruction, values: list[Any], given: dict[str, Any]) -> Any:
        if isinstance(instruction, nki.Transposing):
            (data,) = values
            # NeuronCore-v2 multiplies by an identity matrix, which spreads any NaN or infinity.
            return data.T @ np.eye(len(data), dtype=F32) if self.chip.is_v2 and not np.isfinite(data).all() else data.T
        if isinstance(instruction, nki.Ranking):
            return instruction.on_tiles(*values)
        if isinstance(instruction, nn.Scan):
            return instruction.resume(np.ravel(values[-1]), *values[:-1])
        if isinstance(instruction, nki.RowReduction):
            require(given.get("axis") in (1, (1,), [1]), "tensor_reduce reduces the free axis of a 2-D tile: axis=(1,)")
            return instruction.reduce(*values) * (-1 if given.get("negate") else 1)
        assert isinstance(instruction, nn.Elementwise)
        result = instruction.body(*values)
        if isinstance(instruction, nki.Activation):
            _require_domain(instruction.op, *values)
            self._gather_sums(result, **given)
        if isinstance(instruction, nki.TensorScalarReduce):
            self._reduce_rows(ALU[instruction.reduce_op], result, **given)
        if isinstance(instruction, nki.RangeSelect):
            is_lowest = np.float32(given.pop("on_false_value", 0)) == LOWEST
            require(
                is_lowest and given.pop("reduce_op", "maximum") == "maximum",
                "fills with the lowest fp32, and takes maxima",
            )
            self._reduce_rows(np.maximum, result, **{"reduce_cmd": "idle", **given})
        return result

    def _reduce_rows(
        self,
        combiner: np.ufunc,
        result: Array,
        reduce_res: TrackedTensor | None = None,
        reduce_cmd: str = "reset_reduce",
    ) -> None:
        """The Vector engine has registers of its own, with which `reduce` goes on."""
        shape, held = (len(result), 1), self._vector_registers
        require(reduce_cmd.endswith("reduce"), "needs reduce_cmd.reset_reduce or reduce_cmd.reduce")
        require(reduce_res is None or reduce_res.shape == shape, f"reduce_res must have the shape {shape}")
        rows = combiner.reduce(result, 1, keepdims=True)
        if reduce_cmd == "reduce":
            require(
                held is not None and held.shape == shape, "goes on with a reduction that no reset_reduce has started"
            )
            rows = combiner(held, rows)
        self._vector_registers = rows
        if reduce_res is not None:
            reduce_res.write(rows)

    def _gather_sums(
        self,
        result: Array,
        reduce_op: str | None = None,
        reduce_res: TrackedTensor | None = None,
        reduce_cmd: str = "idle",
    ) -> None:
        """The Scalar engine's registers outlive an instruction, so without a command they are stale."""
        require(reduce_op in (None, "add") and reduce_cmd in _COMMANDS, "an activation can only add up its rows")
        registers = self._sum_registers[: len(result)]
        if reduce_cmd.startswith("reset"):
            registers[...] = 0
        if reduce_cmd.endswith("reduce"):
            registers += result.sum(1, keepdims=True)
        if reduce_res is not None:
            require(reduce_res.shape == registers.shape, f"reduce_res must have the shape {registers.shape}")
            is_set = reduce_cmd != "idle" or not np.isnan(registers).any()
            require(is_set, "reduce_res copies sum registers that no reduce_cmd has set")
            reduce_res.write(registers)


def _ramp(dst: Tile, pattern: Any, offset: int, channel_multiplier: int) -> Array:
    """`pattern` has a step and a count for each free axis, outermost first."""
    require(isinstance(pattern, list) and 0 < len(pattern) <= 4, "pattern must be a list of 1 to 4 pairs [step, count]")
    ramp = offset + channel_multiplier * np.arange(dst.partitions)
    for step, count in pattern:
        ramp = ramp[..., None] + step * np.arange(count)
    require(ramp[0].size == dst.free, f"pattern has {ramp[0].size} positions, but dst is {dst}")
    return np.asarray(ramp.reshape(dst.partitions, -1))


def _require_domain(op: str, data: Array, scale: Any, bias: Any) -> None:
    if op in DOMAINS:
        (low, high), argument = DOMAINS[op], data * scale + bias
        size = np.abs(argument) if op == "reciprocal" else argument
        outside = argument[(size < low) | (size > high)]
        domain = f"its domain is {low:g} to {high:g}; bound it, as by np.clip(x, {2 * low:.1g}, {high / 2:.1g})"
        require(not outside.size, lambda: f"{op} of {outside[0]:g} is garbage: {domain}")


@lru_cache(maxsize=64)
def _field_names(cls: type[Instruction]) -> list[str]:
    return [field.name for field in fields(cls) if not field.kw_only]


@lru_cache(maxsize=1 << 14)
def _check(chip: TrainiumChip, instruction: Instruction, dst: Tile, *operands: Operand) -> None:
    check_use(chip, instruction, dst, operands)
