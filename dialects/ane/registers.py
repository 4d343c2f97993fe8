"""The H13 register map: the one table that the encoder, the decoder, the IR's syntax and the manual are made from.

A field's `usual` value is the one that a task has unless it says otherwise. Names with `ours=True` are inferred
from what Apple's compiler writes; the others are those that tinygrad and coreml_to_ane_hwx publish.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

CORES = 16
WORD_BYTES = 4
HEADER = 1 << 26
"""Header words are no registers. They get addresses from here on, beyond any that a packet can name."""


@dataclass(frozen=True)
class Field:
    name: str
    address: int
    low: int
    high: int
    meaning: str = ""
    usual: int = 0
    ours: bool = False
    in_bytes: bool = False
    """The word holds a plain byte count, whose bits below `low` must be zero."""
    count: int = 1
    """A field with several values has one in each of this many consecutive words."""

    @cached_property
    def mask(self) -> int:
        return (1 << self.high + 1) - (1 << self.low)

    @cached_property
    def shift(self) -> int:
        return 0 if self.in_bytes else self.low

    @cached_property
    def addresses(self) -> range:
        return range(self.address, self.address + self.count * WORD_BYTES, WORD_BYTES)


class Block(NamedTuple):
    title: str
    address: int
    words: int
    fields: tuple[Field, ...]


def _dram(prefix: str, address: int, what: str, ours: bool = False) -> Iterator[Field]:
    yield Field(f"{prefix}Base", address, 6, 31, f"offset of {what} from its BAR", ours=ours, in_bytes=True)
    for index, axis in enumerate(("Row", "Plane", "Depth", "Group"), 1):
        yield Field(f"{prefix}{axis}Stride", address + index * WORD_BYTES, 6, 31, ours=ours, in_bytes=True)


def _l2(prefix: str, address: int, what: str, ours: bool = False) -> Iterator[Field]:
    yield Field(f"{prefix}Base", address, 4, 20, f"L2 address of {what}", ours=ours, in_bytes=True)
    for index, axis in enumerate(("Channel", "Row", "Depth", "Group"), 1):
        yield Field(f"{prefix}{axis}Stride", address + index * WORD_BYTES, 4, 20, ours=ours or index > 2, in_bytes=True)


def _source_dma(prefix: str, address: int, ours: bool = False) -> Iterator[Field]:
    yield Field(f"{prefix}CrH", address, 4, 5, ours=ours)
    yield Field(f"{prefix}CacheHint", address, 6, 9, usual=2, ours=ours)
    yield Field(f"{prefix}CacheHintReuse", address, 10, 13, usual=2, ours=ours)
    yield Field(f"{prefix}CacheHintNoReuse", address, 14, 17, usual=2, ours=ours)
    yield Field(f"{prefix}DependencyMode", address, 18, 19, "1 if it may depend on an earlier task", ours=ours)


def _format(prefix: str, address: int) -> Iterator[Field]:
    yield Field(f"{prefix}FmtMode", address, 0, 1, "1 for fp16", usual=1)
    yield Field(f"{prefix}Truncate", address, 4, 5, "3 for fp16", usual=3)
    yield Field(f"{prefix}Shift", address, 8, 8)
    yield Field(f"{prefix}MemFmt", address, 12, 13, "2 for fp16", usual=2)
    yield Field(f"{prefix}OffsetCh", address, 16, 18)
    yield Field(f"{prefix}Interleave", address, 24, 27, "channels that alternate within a row", usual=1)
    yield Field(f"{prefix}CmpVec", address, 28, 31)


def _l2_config(prefix: str, address: int) -> Iterator[Field]:
    yield Field(f"{prefix}AliasConvSrc", address, 4, 4)
    yield Field(f"{prefix}AliasConvRslt", address, 5, 5)
    yield Field(f"{prefix}DMAFmt", address, 6, 7, usual=1)
    yield Field(f"{prefix}DMAInterleave", address, 8, 11, usual=1)
    yield Field(f"{prefix}DMACmpVec", address, 12, 15)
    yield Field(f"{prefix}DMAOffsetCh", address, 16, 18)
    yield Field(f"{prefix}AliasPlanarSrc", address, 20, 20)
    yield Field(f"{prefix}AliasPlanarRslt", address, 22, 22)


def _bar(base: str, enable: str, address: int, low: int, what: str) -> Iterator[Field]:
    yield Field(base, address, low, low + 4, f"the BAR of {what}")
    yield Field(enable, address, low + 5, low + 5, f"{base} is in use")


_HEADER = (
    Field("TID", HEADER, 0, 15, "position in the chain"),
    Field("NID", HEADER, 16, 23, "0 in files; the driver sets it"),
    Field("LNID", HEADER, 24, 24, "set on all but the first task"),
    Field("EON", HEADER, 25, 25, "set on the last task"),
    Field("ExeCycles", HEADER + 0x04, 0, 15, "estimated time, in half microseconds"),
    Field("NextSize", HEADER + 0x04, 16, 24, "words of the next task, less one"),
    Field("LogEvents", HEADER + 0x08, 0, 23),
    Field("Exceptions", HEADER + 0x0C, 0, 23),
    Field("DebugLogEvents", HEADER + 0x10, 0, 23),
    Field("DebugExceptions", HEADER + 0x14, 0, 23),
    Field("DisallowAbort", HEADER + 0x18, 8, 8, "set on a reduction into L2"),
    Field("TDSkip", HEADER + 0x18, 9, 9),
    Field("KPC", HEADER + 0x18, 10, 10),
    Field("SPL", HEADER + 0x18, 11, 11, "the chain may have been interrupted before this task", usual=1),
    Field("TSR", HEADER + 0x18, 12, 12, usual=1),
    Field("SPC", HEADER + 0x18, 13, 13, "after an interruption, the source is restored to L2"),
    Field("DPC", HEADER + 0x18, 14, 14, "on an interruption, the result is saved from L2"),
    Field("TSE", HEADER + 0x18, 15, 15, "the chain may be interrupted after this task; TSR goes with it", usual=1),
    Field("NextPriority", HEADER + 0x18, 16, 21),
    Field("TDE", HEADER + 0x18, 24, 24, "the header has an eleventh word"),
    Field("SrcLoc", HEADER + 0x18, 28, 28, "0 if the source is in L2", usual=1),
    Field("DstLoc", HEADER + 0x18, 29, 29, "0 if the result stays in L2", usual=1),
    Field("TQDis", HEADER + 0x18, 31, 31),
    Field("NextPointer", HEADER + 0x1C, 0, 31, "offset of the next task in the stream"),
    *_bar("RBase0", "RBE0", HEADER + 0x20, 0, "source 1"),
    *_bar("RBase1", "RBE1", HEADER + 0x20, 6, "source 2"),
    *_bar("WBase", "WBE", HEADER + 0x20, 12, "the result"),
    *_bar("TBase", "TBE", HEADER + 0x20, 18, "the next task"),
    Field("ENE", HEADER + 0x20, 24, 26, "ActiveNE + 1, or 0 on the planar engine"),
    *_bar("KBase0", "KBE0", HEADER + 0x24, 0, "the kernel data"),
    Field("DTID", HEADER + 0x28, 0, 15, "the task that wrote a run-time kernel"),
)

_KERNEL_DMA = (
    Field("CoeffMode", 0x1F800, 0, 7, "0 none, 0x40 dense or a table, 0x60 sparse", ours=True),
    Field("CoeffEn", 0x1F808, 0, 0, "the core loads kernel data", count=CORES),
    Field("CoeffCrH", 0x1F808, 4, 5, count=CORES),
    Field("CoeffCacheHint", 0x1F808, 6, 9, usual=2, count=CORES),
    Field("CoeffPrefetchParticipateEn", 0x1F808, 28, 28, count=CORES),
    Field("CoeffBaseAddr", 0x1F848, 6, 31, "offset of the core's block from its BAR", in_bytes=True, count=CORES),
    Field("CoeffBfrSize", 0x1F888, 6, 31, "bytes of the core's block", usual=0x40, in_bytes=True, count=CORES),
    Field("SideConfig", 0x1F8C8, 0, 31, "not understood", usual=0x80, ours=True, count=4),
    Field("SideBaseAddr", 0x1F8D8, 0, 31, "not understood", ours=True, count=4),
    Field("SideBfrSize", 0x1F8E8, 0, 31, "not understood", usual=0x40, ours=True, count=4),
)

_COMMON = (
    Field("Win", 0x00, 0, 14, "input width"),
    Field("Hin", 0x00, 16, 30, "input height"),
    Field("Din", 0x04, 0, 14, "input depth (a guess)", usual=1, ours=True),
    Field("InFmt", 0x08, 0, 1, "2 for fp16", usual=2),
    Field("In2Fmt", 0x08, 2, 3, "2 if there is a source 2", ours=True),
    Field("OutFmt", 0x08, 4, 5, "2 for fp16", usual=2),
    Field("Cin", 0x0C, 0, 16, "input channels of one group"),
    Field("Cout", 0x10, 0, 16, "output channels of one group"),
    Field("Wout", 0x14, 0, 14, "output width, before any reduction or transposition"),
    Field("Hout", 0x14, 16, 30, "output height, likewise"),
    Field("Dout", 0x18, 0, 14, "output depth (a guess)", usual=1, ours=True),
    Field("Kw", 0x1C, 0, 4, "kernel width", usual=1),
    Field("Kh", 0x1C, 5, 9, "kernel height", usual=1),
    Field("OCGSize", 0x1C, 10, 12, "log2 of the channels that a core interleaves"),
    Field("Sx", 0x1C, 13, 14, "stride along the width", usual=1),
    Field("Sy", 0x1C, 15, 16, "stride along the height", usual=1),
    Field("Px", 0x1C, 17, 21, "left padding"),
    Field("Py", 0x1C, 22, 26, "top padding"),
    Field("Ox", 0x1C, 28, 29, usual=1),
    Field("Oy", 0x1C, 30, 31, usual=1),
    Field("DepthConfig", 0x20, 0, 31, "kernel and stride in depth (a guess)", usual=0x2041, ours=True),
    Field("NumGroups", 0x24, 0, 12, usual=1),
    Field("UnicastEn", 0x24, 14, 14, "each output channel has its own input channels"),
    Field("ElemMultMode", 0x24, 15, 15),
    Field("UnicastCin", 0x24, 16, 31, "how many of them", usual=1),
    Field("TileHeight", 0x28, 0, 14, "output rows that pass through L2 at a time"),
    Field("PatchW", 0x2C, 0, 3, "log2 of the planar engine's patch width", ours=True),
    Field("PatchH", 0x2C, 4, 7, "log2 of its height", ours=True),
    Field("Broadcast", 0x30, 0, 7, "source 2 repeats on W (0x10), H (0x20) or C (0x80); source 1 on W (1)", ours=True),
    Field("Transposed", 0x30, 8, 31, "C and W exchanged in L2: source 1 (1), source 2 (2), result (4)", ours=True),
    Field("Valid", 0x34, 0, 0, "always 1", usual=1, ours=True),
    Field("Src2Dma", 0x34, 1, 1, "source 2 comes from DRAM", ours=True),
    Field("SmallSourceMode", 0x34, 2, 2, "constant weights and an output of at most 8 x 8"),
    Field("TaskType", 0x34, 4, 7, "0 cores; 2 one source, 3 two, 4 offset and gain, 5 reduction, 6 of two", ours=True),
    Field("ShPref", 0x34, 8, 10),
    Field("ShMin", 0x34, 12, 14),
    Field("ShMax", 0x34, 16, 18),
    Field("ActiveNE", 0x34, 19, 21, "log2 of the cores in use"),
    Field("ContextSwitchIn", 0x34, 22, 22),
    Field("ContextSwitchOut", 0x34, 24, 24),
    Field("AccDoubleBufEn", 0x34, 26, 26),
    Field("TransposeOut", 0x34, 28, 28, "exchange C and W of the result", ours=True),
    Field("TaskID", 0x38, 0, 15),
    Field("TaskQ", 0x38, 16, 19),
    Field("TaskNID", 0x38, 20, 27, "1 on the cores"),
    Field("Category", 0x3C, 0, 3),
)

_SOURCE_DMA = (
    Field("SrcEn", 0x13800, 0, 0, "source 1 comes from DRAM"),
    *_source_dma("Src", 0x13800),
    *_source_dma("Src2", 0x13804, ours=True),
    *_dram("Src", 0x13808, "source 1"),
    *_dram("Src2", 0x1381C, "source 2", ours=True),
    *_format("Src", 0x13838),
    Field("Src2Fmt", 0x1383C, 0, 31, "0x2030 for fp16 from DRAM", ours=True),
    Field("SrcExtra", 0x13840, 0, 31, "not understood", usual=0x100, ours=True),
    Field("PixelOffset", 0x13850, 0, 15, count=4),
)

_L2 = (
    Field("InputReLU", 0x4800, 0, 0),
    Field("PaddingMode", 0x4800, 2, 3, "1 in a maximum over H and W"),
    Field("SourceType", 0x4804, 0, 1, "0 already in L2, 2 fed by DMA"),
    Field("SourceDependent", 0x4804, 2, 3),
    *_l2_config("Source", 0x4804),
    Field("Source2Dma", 0x4804, 24, 24, "source 2 is fed by DMA", ours=True),
    *_l2("Source", 0x4808, "source 1"),
    *_l2("Source2", 0x481C, "source 2", ours=True),
    Field("ResultType", 0x4830, 0, 1, "0 stays in L2, 2 leaves by DMA"),
    Field("ResultL2BfrMode", 0x4830, 3, 3, "the result only streams through L2"),
    *_l2_config("Result", 0x4830),
    *_l2("Result", 0x4834, "the result"),
)

_PLANAR = (
    Field("Reduce", 0x8800, 0, 1, "0 sum, 2 maximum", ours=True),
    Field("PlanarOp", 0x8800, 2, 4, "0 add, 1 multiply, 2 maximum, 3 minimum, 4 square of the sum"),
    Field("ReluEn", 0x8800, 5, 5, "ReLU on the result"),
    Field("Cond", 0x8800, 6, 6),
    Field("Finish", 0x8800, 7, 15, "of a reduction: 0x20 its reciprocal, 0x40 its inverse root", ours=True),
    Field("FirstSrc", 0x8800, 16, 16, "source 1 is negated"),
    Field("SecSrc", 0x8800, 18, 19, "0 none, 2 source 2, 3 source 2 negated"),
    Field("Bias", 0x8804, 0, 15, "fp16, added after Scale"),
    Field("Scale", 0x8804, 16, 31, "fp16, multiplies the source, or what two combine to"),
    Field("Epsilon", 0x8808, 0, 15, "fp16, added before Finish", ours=True),
    Field("PreScale", 0x8808, 16, 31, "fp16, 1.0 on the planar engine", ours=True),
    Field("FinalScale", 0x880C, 0, 31, "fp32, multiplies the result"),
)

_CORES = (
    Field("KernelFmt", 0xC800, 0, 1, "2 for fp16"),
    Field("PalettizedEn", 0xC800, 2, 2),
    Field("PalettizedBits", 0xC800, 4, 7, usual=8),
    Field("SparseFmt", 0xC800, 8, 8, "zeros are left out of the weights"),
    Field("GroupKernelReuse", 0xC800, 10, 10),
    Field("RuntimeKernel", 0xC800, 16, 16, "the weights are rows of a tensor", ours=True),
    Field("OpMode", 0xC804, 0, 2, "0 convolution, 4 bypass"),
    Field("KernelMode", 0xC804, 3, 3, "1 in bypass"),
    Field("BiasMode", 0xC804, 4, 4, "each chunk starts with its biases"),
    Field("MatrixBiasEn", 0xC804, 6, 6),
    Field("BinaryPoint", 0xC804, 8, 12, "0x1c on the cores"),
    Field("PostScaleMode", 0xC804, 14, 14),
    Field("NonlinearMode", 0xC804, 16, 17, "0 none, 1 ReLU, 2 table"),
    Field("MacValid", 0xC804, 20, 20, "always 1 on the cores", usual=1, ours=True),
    Field("MatrixVectorBias", 0xC808, 0, 15),
    Field("AccBias", 0xC80C, 0, 15),
    Field("AccBiasShift", 0xC80C, 16, 20),
    Field("PostScale", 0xC810, 0, 15, "fp16, multiplies the sum before the activation"),
    Field("PostRightShift", 0xC810, 16, 20),
)

_DESTINATION_DMA = (
    Field("DstEn", 0x17800, 0, 0, "the result goes to DRAM"),
    Field("DstCrH", 0x17800, 4, 5),
    Field("DstCacheHint", 0x17800, 6, 9, "15 for scratch that is read later", usual=3),
    Field("DstL2BfrMode", 0x17800, 26, 26, "as ResultL2BfrMode"),
    Field("BypassEOW", 0x17800, 27, 27),
    *_dram("Dst", 0x17804, "the result"),
    *_format("Dst", 0x17818),
    Field("ZeroPadLast", 0x17818, 20, 20, usual=1),
    Field("ZeroPadFirst", 0x17818, 21, 21, usual=1),
    Field("CmpVecFill", 0x17818, 22, 22),
)

BLOCKS = (
    Block("Header", HEADER, 11, _HEADER),
    Block("Kernel DMA", 0x1F800, 62, _KERNEL_DMA),
    Block("Common", 0x00000, 16, _COMMON),
    Block("Tile DMA, source", 0x13800, 28, _SOURCE_DMA),
    Block("L2", 0x04800, 18, _L2),
    Block("Planar engine", 0x08800, 4, _PLANAR),
    Block("Cores", 0x0C800, 5, _CORES),
    Block("Tile DMA, destination", 0x17800, 7, _DESTINATION_DMA),
)


def _unnamed(block: Block) -> Iterator[Field]:
    """A field for each run of bits that has no name, so that decoding loses nothing."""
    named = dict.fromkeys(range(block.address, block.address + block.words * WORD_BYTES, WORD_BYTES), 0)
    for field in block.fields:
        for address in field.addresses:
            named[address] |= field.mask
    for address, mask in named.items():
        word = f"Header{address - HEADER:02x}" if address >= HEADER else f"Reg{address:05x}"
        for taken, run in groupby([(bit, mask >> bit & 1) for bit in range(32)], key=lambda pair: pair[1]):
            bits = [bit for bit, _ in run]
            if not taken:
                yield Field(f"{word}Bit{bits[0]}", address, bits[0], bits[-1])


NAMED = {field.name: field for block in BLOCKS for field in block.fields}
FIELDS = NAMED | {field.name: field for block in BLOCKS for field in _unnamed(block)}
"""Every bit of a task belongs to exactly one of these. The unnamed ones are called like `Reg0c800Bit11`."""
FORMER_NAMES = {"Reg00030Bit8": "Transposed", "Reg08800Bit7": "Finish"}
"""What stored IR may call a field that has been named since."""
