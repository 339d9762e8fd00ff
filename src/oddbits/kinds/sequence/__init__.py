"""The base of the kinds whose samples are sequences of symbols: DNA, text and logs."""
