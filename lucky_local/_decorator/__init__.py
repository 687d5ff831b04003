"""`@lucky_local.record` and `lucky_local.current()`."""
