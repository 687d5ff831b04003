"""Datasets: their rows, their cases, and adding a version."""
