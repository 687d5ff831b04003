"""Storage of LangGraph checkpoints and threads. It does not import LangGraph."""
