"""Cores, residency and addresses for the buffers of a scheduled program."""
