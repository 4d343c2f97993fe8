"""Facts read from the IR without changing it."""
