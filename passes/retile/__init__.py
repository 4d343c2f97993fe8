"""Rewrites `nn` ops as `nn` ops on tiles, for a compiler that is not ours."""
