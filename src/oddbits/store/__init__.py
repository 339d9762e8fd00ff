"""Saving and loading of model files. docs/reference/model-file.md specifies the format."""

from oddbits.store.file import FORMAT, load, save

__all__ = ["FORMAT", "load", "save"]
