"""Datasets: importing and appending cases, and reading them by version and split."""
