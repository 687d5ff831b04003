"""LangGraph's checkpoints and threads, with no need of LangGraph itself."""
