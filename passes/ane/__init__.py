"""The back end for the Apple Neural Engine."""
