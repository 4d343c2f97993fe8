"""The assignment of work to cores."""
