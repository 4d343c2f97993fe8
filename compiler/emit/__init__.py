"""Writes IR in the formats of other tools."""
