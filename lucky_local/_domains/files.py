"""`store.files`."""

from lucky_local._face import D, Face


class Files(Face[D]):
    pass
