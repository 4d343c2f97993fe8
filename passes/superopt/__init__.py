"""The nuGraph: building it from `nn` ops, and finding and proving its variants. Nothing here names an instruction."""
