"""Pushing rows to the server."""
