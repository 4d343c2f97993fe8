"""What a compiled program costs, as data and as text."""
