"""Which buffers stay on chip between their uses."""
