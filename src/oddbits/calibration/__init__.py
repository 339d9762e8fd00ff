"""Conversion of scores to p-values and flags with a controlled error rate."""
