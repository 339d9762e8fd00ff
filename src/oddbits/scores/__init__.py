"""Methods. Each module defines scores and a function that registers in `METHODS`."""
