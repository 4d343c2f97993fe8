"""From a group of instructions and a schedule to the loops of a kernel."""
