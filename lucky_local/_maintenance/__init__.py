"""Looking after the file: ending rows that a crash left running."""
