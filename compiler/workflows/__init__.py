"""What the commands do around a compile: one module for each, and the checks and advice that they share."""
