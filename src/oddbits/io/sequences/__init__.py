"""Reading of lines, FASTA and FASTQ records, and text columns as strings."""
