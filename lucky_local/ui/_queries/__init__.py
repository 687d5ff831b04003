"""Reads that only the UI needs, and the only part of it that may use SQL or internals.

They stop early, so that a page of a large file is no slower.
"""
