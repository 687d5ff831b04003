"""Scoring invocations, and comparing versions by their scores."""
