"""Migrations from formats 1 and 2, which name each class by its dotted path."""
