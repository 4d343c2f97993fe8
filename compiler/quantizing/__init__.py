"""Chooses a type for each layer of a model that ships. onnxruntime's own quantizer writes the result."""
