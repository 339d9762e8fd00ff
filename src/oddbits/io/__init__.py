"""Reading of files and in-memory data as raw records, and writing of them."""
