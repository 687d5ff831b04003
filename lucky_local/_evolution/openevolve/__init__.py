"""Imports the output folder of OpenEvolve, which has no callback."""
