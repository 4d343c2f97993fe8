"""Executors for every level of the IR."""
