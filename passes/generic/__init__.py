"""Passes that MLIR has too, and that work on ops of any dialect."""
