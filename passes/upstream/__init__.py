"""Conversion from upstream MLIR: `linalg`, `tensor`, `arith` and `math` on static tensors."""
