"""Removing a leaked secret from the file and from the server."""
