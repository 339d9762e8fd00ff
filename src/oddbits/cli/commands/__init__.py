"""One module for each command. `--help` imports them all, so their heavy imports are lazy."""
