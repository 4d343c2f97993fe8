"""Edits an ONNX model in places, and keeps the rest of it as it came.

A `Document` is the model, an `Analysis` its import with the model's names kept, and `patching` and `cutting` make new
documents from an analysis.
"""
