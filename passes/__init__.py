"""IR in, IR out."""
