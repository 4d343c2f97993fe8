"""A compiled program as a module of the `ane` dialect, which assembles to the same task bytes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block

from npu.compiler.frontends.ane.anec import read_anec, read_stream
from npu.compiler.frontends.ane.hwx import MAGIC, read_hwx
from npu.dialects import nn
from npu.dialects.ane import ProgramOp, TaskOp
from npu.dialects.ane.image import Image, Surface
from npu.dialects.errors import NpuError
from npu.dialects.ir import new_module
from npu.dialects.tensors import F16, Spec, tensor_type
from npu.dialects.verify import verify


def read_image(path: Path) -> tuple[Image, dict[int, str]]:
    """The program in a file, and the names of its tensors by BAR, where the container has any."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise NpuError(f"cannot read the file: {error.strerror}", str(path)) from None
    if data.startswith(MAGIC) or path.suffix.lower() == ".hwx":
        return read_hwx(data)
    return (read_anec if path.suffix.lower() in (".ane", ".anec") else read_stream)(data), {}


def disassemble(path: Path) -> ModuleOp:
    try:
        module = _module(*read_image(path))
        verify(module)
    except NpuError as error:
        raise NpuError(error.message, str(path)) from None
    return module


def _module(image: Image, names: Mapping[int, str]) -> ModuleOp:
    def ports(surfaces: Sequence[Surface], prefix: str) -> list[str]:
        return [names.get(surface.bar, f"{prefix}{index}") for index, surface in enumerate(surfaces)]

    if any(not 0 < size < 1 << 32 for surface in (*image.inputs, *image.outputs) for size in surface.shape):
        raise NpuError("the file is damaged: a tensor has an impossible size")
    block = Block(arg_types=[tensor_type(Spec(surface.shape, F16)) for surface in image.inputs])
    program = ProgramOp.of(
        list(zip(block.args, image.inputs, strict=True)),
        [(Spec(surface.shape, F16), surface) for surface in image.outputs],
        [TaskOp.of(task) for task in image.tasks()],
        image.scratch_bytes,
        nn.constant_of(np.frombuffer(image.kernels, np.uint8)) if image.kernels else None,
    )
    block.add_ops([program, ReturnOp(*program.results)])
    return new_module(block, ports(image.inputs, "input"), ports(image.outputs, "output"))
