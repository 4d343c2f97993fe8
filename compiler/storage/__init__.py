"""What is kept on disk: compile folders, weights, arrays and caches."""
