"""A small evolution and evaluation that need no LLM or network. They use only the public API."""
