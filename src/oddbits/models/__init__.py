"""Models. Each module or package defines one or more, which register in `MODELS`."""
