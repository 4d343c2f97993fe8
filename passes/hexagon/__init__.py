"""Lowering to Hexagon's engines, and the check of the result."""
