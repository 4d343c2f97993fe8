"""What the emulator refuses: tasks that are known to hang an M1, and field values that nobody has described."""

from collections.abc import Collection, Iterator
from math import prod

from npu.dialects.ane.image import ELEMENT_BYTES, L2_ALIGNMENT
from npu.dialects.ane.registers import FIELDS, NAMED
from npu.dialects.ane.task import Task
from npu.dialects.ane.values import (
    CORES_TASK,
    FIRST_REPEATS_W,
    FP16,
    INTERLEAVES,
    INVERSE_ROOT,
    MAX_CHANNELS,
    MAX_EXTENT,
    OFFSET_AND_GAIN,
    ONE_F16,
    ONE_SOURCE,
    RECIPROCAL,
    REDUCTION,
    REDUCTIONS,
    REPEATS_C,
    REPEATS_H,
    REPEATS_W,
    RESULT_TRANSPOSED,
    TABLE,
    WITH_SECOND_SOURCE,
)
from npu.dialects.sizes import round_up

_MAX_ELEMENTS = 1 << 29
_KNOWN: dict[str, Collection[int]] = {
    **dict.fromkeys(("Win", "Hin", "Wout", "Hout"), range(1, MAX_EXTENT + 1)),
    **dict.fromkeys(("Cin", "Cout", "NumGroups", "UnicastCin"), range(1, MAX_CHANNELS + 1)),
    **dict.fromkeys(("Sx", "Sy"), (1, 2)),
    **dict.fromkeys(("SrcFmtMode", "DstFmtMode", "ZeroPadLast", "ZeroPadFirst", "PaddingMode"), (0, 1)),
    **dict.fromkeys(("SrcDependencyMode", "Src2DependencyMode", "TaskNID", "SourceDMAFmt", "ResultDMAFmt"), (0, 1)),
    **dict.fromkeys(("SrcTruncate", "DstTruncate"), (0, 3)),
    **dict.fromkeys(("SrcMemFmt", "DstMemFmt", "In2Fmt", "KernelFmt", "Reduce", "ResultType"), (0, 2)),
    "Kw": range(1, 14),
    "Kh": range(1, 30),
    "OCGSize": range(6),
    "ActiveNE": range(5),
    "TaskType": (CORES_TASK, ONE_SOURCE, REDUCTION, *WITH_SECOND_SOURCE),
    "Finish": (0, RECIPROCAL, INVERSE_ROOT),
    "Transposed": range(8),
    "DstInterleave": (1, *INTERLEAVES),
    "Broadcast": [w | h | c for w in (0, REPEATS_W, FIRST_REPEATS_W) for h in (0, REPEATS_H) for c in (0, REPEATS_C)],
    "CoeffMode": (0, 0x40, 0x60),
    "Src2Fmt": (0, 0x2030),
    "SrcExtra": (0, 0x100),
    "SourceType": (0, 1, 2),
    "PlanarOp": range(5),
    "SecSrc": (0, 2, 3),
    "PreScale": (0, ONE_F16),
    "PalettizedBits": (0, 8),
    "OpMode": (0, 4),
    "BinaryPoint": (0, 0x1C),
    "NonlinearMode": (0, 1, 2),
    # Apple sets these in chains of planar tasks, whose results do not seem to depend on them.
    "Reg0c800Bit11": (0, 2, 8, 10),
    "Reg17800Bit10": (0, 0x100, 0x1100, 0x4200),
}
_MUST_BE_USUAL = {
    *("Exceptions", "DebugExceptions", "TDSkip", "TQDis", "Din", "Dout", "DepthConfig", "InFmt", "OutFmt", "Ox", "Oy"),
    *("ElemMultMode", "Valid", "Category", "PixelOffset", "InputReLU", "Cond", "PalettizedEn"),
    *("GroupKernelReuse", "MatrixBiasEn", "PostScaleMode", "MatrixVectorBias", "AccBias", "AccBiasShift"),
    *("PostRightShift", "CmpVecFill", "BypassEOW", "SrcInterleave", "SourceDMAInterleave"),
    *(f"{side}{name}" for side in ("Src", "Dst") for name in ("Shift", "OffsetCh", "CmpVec")),
    *(f"{side}DMA{name}" for side in ("Source", "Result") for name in ("CmpVec", "OffsetCh")),
}
_NEVER_ZERO = ("Din", "Dout", "Kw", "NumGroups", "TileHeight", "SrcEn", "SrcFmtMode", "SourceChannelStride")
_NEVER_ZERO_ON_CORES = (*_NEVER_ZERO, "ResultType", "OpMode", "DstFmtMode")
"""A field of each word whose clearing hangs an M1."""
_LEAST_STRIP_BYTES, _LEAST_TRANSPOSED_STRIP_BYTES = 0x80, 0x40
"""Wider rows can pass through L2 in strips. These are the narrowest that Apple's compiler is seen to use."""


def problems(task: Task) -> list[str]:
    return [*(f"{hang}, which hangs an M1" for hang in _hangs(task)), *_unknown_values(task), *_contradictions(task)]


def _hangs(task: Task) -> Iterator[str]:
    on_cores, words = task["TaskType"] == CORES_TASK, task.words()
    for name in _NEVER_ZERO_ON_CORES if on_cores else _NEVER_ZERO:
        if not words.get(FIELDS[name].address):
            yield f"the word that holds {name} is 0"
    strip = _LEAST_TRANSPOSED_STRIP_BYTES if task["TransposeOut"] else _LEAST_STRIP_BYTES
    row = round_up(task["Win"] * ELEMENT_BYTES, L2_ALIGNMENT)
    is_column = task["Broadcast"] & FIRST_REPEATS_W
    if not is_column and task["SourceChannelStride"] < (min(row, strip) if task["SrcEn"] else row):
        yield f"SourceChannelStride = {task['SourceChannelStride']:#x} is too small for a row of {task['Win']} elements"
    if not on_cores:
        if task["ENE"] or task["OpMode"] or task["ActiveNE"]:
            yield f"TaskType = {task['TaskType']} is planar, but ENE, OpMode or ActiveNE is for the cores"
        return
    if task["PatchW"] or task["PatchH"]:
        yield "PatchW or PatchH is set in a task for the cores"
    if task["OpMode"] and task["Cin"] != task["Cout"]:
        yield f"Cout = {task['Cout']} differs from Cin = {task['Cin']} in bypass"
    if task["NonlinearMode"] == TABLE and not (task["KBE0"] and any(task.each("CoeffEn"))):
        yield "NonlinearMode = 2 has no kernel data to take its table from"


def _unknown_values(task: Task) -> Iterator[str]:
    for name, values in _KNOWN.items():
        if task[name] not in values:
            yield f"{name} = {task[name]} is not a known value"
    for name, value in task.unusual.items():
        if name in _MUST_BE_USUAL or not (name in NAMED or name in _KNOWN):
            yield f"{name} = {value} is not a known value"


def _contradictions(task: Task) -> Iterator[str]:
    kind = task["TaskType"]
    for sizes in (("Cin", "Hin", "Win"), ("Cout", "Hout", "Wout"), ("Cin", "Hout", "Wout")):
        if task["NumGroups"] * prod(task[name] for name in sizes) > _MAX_ELEMENTS:
            yield f"{' x '.join(sizes)} is more than the {_MAX_ELEMENTS} elements that the emulator takes in one task"
    for side, kept in (("Src", task["SourceType"] == 0), ("Dst", task["ResultType"] == 0)):
        if task[f"{side}En"] == kept:
            yield f"{side}En = {task[f'{side}En']} contradicts {'SourceType' if side == 'Src' else 'ResultType'}"
        if task[f"{side}En"] and not (task[f"{side}FmtMode"] and task[f"{side}Truncate"] and task[f"{side}MemFmt"]):
            yield f"{side}FmtMode, {side}Truncate and {side}MemFmt do not say fp16"
    if (task["Finish"] and kind not in REDUCTIONS) or (task["Epsilon"] and not task["Finish"]):
        yield "Finish is known only in a reduction, and Epsilon only with Finish"
    if task["Transposed"] and kind == CORES_TASK:
        yield "Transposed is known only on the planar engine"
    if task["Src2Dma"] and (kind == OFFSET_AND_GAIN or task["Transposed"]):
        yield "a source 2 that is transposed, or holds offsets and gains, is known only in L2"
    interleave = task["DstInterleave"]
    if interleave != task["ResultDMAInterleave"]:
        yield "DstInterleave and ResultDMAInterleave differ"
    elif interleave > 1 and (kind == CORES_TASK or task["Transposed"] & RESULT_TRANSPOSED or task["Cout"] % interleave):
        yield f"DstInterleave = {interleave} is known only for whole sets of channels from the planar engine"
    if {bool(task["SecSrc"]), bool(task["In2Fmt"])} != {kind in WITH_SECOND_SOURCE}:
        yield f"SecSrc = {task['SecSrc']} and In2Fmt = {task['In2Fmt']} do not fit TaskType = {kind}"
    if task["Src2Dma"] != task["Source2Dma"]:
        yield "Src2Dma and Source2Dma differ"
    if kind == CORES_TASK and task["ENE"] != task["ActiveNE"] + 1:
        yield f"ENE = {task['ENE']} is not ActiveNE + 1"
    if kind == CORES_TASK and not task["OpMode"]:
        yield from _convolution_contradictions(task)
    elif (task["Win"], task["Hin"], task["Cin"]) != (task["Wout"], task["Hout"], task["Cout"]):
        yield "Wout, Hout and Cout must equal Win, Hin and Cin outside a convolution"


def _convolution_contradictions(task: Task) -> Iterator[str]:
    if task["KernelFmt"] != FP16:
        yield f"KernelFmt = {task['KernelFmt']} is not fp16"
    if task["UnicastEn"] and task["Cin"] != task["Cout"] * task["UnicastCin"]:
        yield "Cin is not Cout times UnicastCin"
    if task["SparseFmt"] != (task["Sx"] == 2) or task["Sx"] != task["Sy"]:
        yield "the order of weights is known only for Sx = Sy = 1 without SparseFmt, and Sx = Sy = 2 with it"
