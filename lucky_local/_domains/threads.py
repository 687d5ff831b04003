"""`store.threads`."""

from lucky_local._face import D, Face


class Threads(Face[D]):
    pass
