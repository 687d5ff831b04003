"""Pulling rows from the server."""
