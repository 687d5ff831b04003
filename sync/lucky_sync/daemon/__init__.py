"""Pushing continuously, as a process of its own or on a thread of the user's program."""
