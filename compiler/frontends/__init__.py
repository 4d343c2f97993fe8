"""Readers that turn a user's model into the `nn` dialect."""
