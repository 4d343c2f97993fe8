"""Search and optimisation on plain arrays; nothing here knows the IR."""
