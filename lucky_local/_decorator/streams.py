"""Collects what a recorded generator yields, as the output of its call."""

from typing import Any

from lucky_local._decorator.contexts import log
from lucky_schema import lenient


class Yielded:
    """Items are copied as they pass, since a generator may yield one object again and again."""

    def __init__(self) -> None:
        self.returned: Any = None
        self._items: list[Any] = []
        self._is_text = True
        self._room = lenient.CUT_BYTES
        self._left_out = 0
        self._losses: dict[str, None] = {}

    def add(self, item: object) -> None:
        if self._room <= 0:  # an endless stream must not fill the memory
            self._left_out += 1
            return
        text, copy = lenient.checked(item, "output", self._losses.setdefault)
        self._items.append(copy)
        self._is_text &= isinstance(item, str)
        self._room -= len(text)

    def output(self) -> Any:
        """The joined text if all items are text, and otherwise their list."""
        items = self._items
        if self._left_out:
            items = [*items, f"[cut: {self._left_out:,} more items]"]
            self._losses["output is cut, since the generator yielded more than 4 MiB."] = None
        for loss in self._losses:
            log.warning("%s", loss)
        joined = "".join(items) if items and self._is_text else items
        return joined if self.returned is None else {"yielded": joined, "returned": self.returned}
