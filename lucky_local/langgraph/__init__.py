"""LangGraph checkpoints in a lucky-local store."""

try:
    import langgraph.checkpoint.base  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "LuckySaver needs LangGraph. Install it with `pip install langgraph`.",
        name=error.name,
    ) from error

from lucky_local.langgraph._saver import LuckySaver

__all__ = ["LuckySaver"]
