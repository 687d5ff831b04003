"""Finding rows that differ between the file and the server, and resolving conflicts."""
