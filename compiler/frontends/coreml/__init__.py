"""Turns the ML Program of an `.mlpackage` into `nn` IR."""

from npu.compiler.frontends.coreml.importer import import_coreml

__all__ = ["import_coreml"]
