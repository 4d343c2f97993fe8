"""Choosing a type for each tensor, and giving the graph those types."""
