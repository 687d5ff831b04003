"""Queries that only pages need. They stop early, so that a large file is no slower."""
