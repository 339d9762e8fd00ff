"""The local page on which a user marks flags as real or fine, and refits with the marks."""
