"""The public import path of the box packer."""

from npu.passes.solvers.packing.boxes import Cuboid, pack_boxes

__all__ = ["Cuboid", "pack_boxes"]
