"""Record a GEPA or DSPy optimisation as a run."""

from lucky_local._core.extras import needs_extra as _needs_extra

with _needs_extra("gepa", "lucky_local.gepa"):
    from lucky_local.gepa._callback import Callback

__all__ = ["Callback"]
