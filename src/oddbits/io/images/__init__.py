"""Image input: sources, decoding to 8-bit sRGB, and optional resizing."""
