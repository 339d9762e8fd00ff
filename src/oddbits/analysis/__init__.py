"""Analyses on top of the pipeline. Each module has one function and its result."""
