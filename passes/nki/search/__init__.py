"""The searches for instruction sequences and loop schedules, and the ranking of what they find."""
