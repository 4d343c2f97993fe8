"""The parts of transformers that `detect-patterns` knows, each with its matcher and its rewrite."""
