"""The stored parts of a detector that it learns from labeled samples."""
