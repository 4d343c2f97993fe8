"""Proves that two formulas for one element of a tensor agree, over the reals and for tensors of any size."""
