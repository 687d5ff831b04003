"""Geometry for the SVG that the templates draw. Nothing here reads the store or writes markup."""
