"""The two commands: argument parsing and printing."""
