"""Passes that cut tensors into tiles."""
