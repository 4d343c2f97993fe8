"""The dialects, from whole tensors down to one chip's engines."""
