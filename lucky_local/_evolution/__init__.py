"""Optimisation runs: their generations, rankings, and the differences between versions."""
