"""Exporting a store to a file, and importing one."""
