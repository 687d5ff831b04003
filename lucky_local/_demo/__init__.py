"""A small evolution and evaluation that really run, with no LLM or network. It uses the public API alone."""
