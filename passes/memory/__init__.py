"""Passes that order tiles and place them in on-chip memory."""
