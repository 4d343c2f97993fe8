"""Low-level programs written by hand, and ways to break compiled ones."""

from dataclasses import replace

from npu.compiler.text.modules import parse_module
from npu.dialects.context import NpuContext
from npu.dialects.target import load_chip, set_chip
from npu.passes.hexagon.convert_vtcm_to_hexagon import ConvertVtcmToHexagon
from npu.passes.hexagon.verify_program import VerifyProgram


def on_chip(text, chip="sm8650", weights=None, **figures):
    """Parse `text` for a chip, with any of its figures replaced."""
    module = parse_module(text, weights=weights)
    set_chip(module, replace(load_chip(chip), **figures))
    return module


def lower(module):
    ConvertVtcmToHexagon().apply(NpuContext(), module)
    return module


def check(module):
    VerifyProgram().apply(NpuContext(), module)
    return module


def ops_of(module, kind):
    return [op for op in module.walk() if isinstance(op, kind)]
