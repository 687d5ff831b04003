"""The web app of `lucky ui`. Its routes are public API; its Python names are not."""
