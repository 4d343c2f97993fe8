"""Addresses for blocks, and corners for boxes, with known lifetimes."""

from npu.passes.solvers.packing.blocks import Block, pack

__all__ = ["Block", "pack"]
