"""Streaming readers of users' JSON and table files, with errors that name the line."""
