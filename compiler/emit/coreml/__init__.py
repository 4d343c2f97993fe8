"""Writes `nn` IR as the ML Program of an `.mlpackage`."""

from npu.compiler.emit.coreml.model import export_package

__all__ = ["export_package"]
