"""From a nuGraph to an NKI kernel: instructions, fusion, tiling, timing and selection."""
