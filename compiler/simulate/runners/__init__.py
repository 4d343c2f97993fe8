"""Runs a program by way of what it emits. Unlike the simulators that they feed, these may call emitters and passes."""
