"""`store.audits`."""

from lucky_local._face import D, Face


class Audits(Face[D]):
    pass
