"""Maintenance of the file: backup, delete, prune, and clean-up after a crash."""
