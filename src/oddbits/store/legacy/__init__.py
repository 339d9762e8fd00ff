"""Behavior that only the models of earlier formats have.

A class in the module `NAME` has a tag that starts with `legacy.NAME.`, so the module is imported
only when a file uses it.
"""
