"""Pure mathematics on NumPy arrays."""
