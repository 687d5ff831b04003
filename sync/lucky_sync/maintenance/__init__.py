"""Checking the set-up, and removing local rows in the ways that sync allows."""
