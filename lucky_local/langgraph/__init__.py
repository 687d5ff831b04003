"""LangGraph checkpoints in a lucky-local store."""

from lucky_local._core.extras import needs_extra as _needs_extra

with _needs_extra("langgraph", "LuckySaver"):
    from lucky_local.langgraph._saver import LuckySaver

__all__ = ["LuckySaver"]
