"""Reading people's files, and writing and reading exports. Everything here streams."""
