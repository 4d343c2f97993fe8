"""Plain NumPy functions as models, traced through NumPy's dispatch protocols."""

from npu.compiler.frontends.numpy.kernel import NumpyKernel

__all__ = ["NumpyKernel"]
