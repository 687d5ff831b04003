"""How rows are encoded for the server, and compared with the server's copies."""
