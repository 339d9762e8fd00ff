"""`python -m oddbits`."""

from oddbits.cli import main

if __name__ == "__main__":
    main()
