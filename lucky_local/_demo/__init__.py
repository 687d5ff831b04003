"""A small evolution that really runs, with no LLM or network. It uses the public API alone."""
