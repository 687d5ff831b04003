"""Which positions the server's history contains, and so which of two copies of a row is older.

A position (`xid`) says when the server wrote a row. It never goes back, even across a restore: see
the migration `restores`.
"""

from bisect import bisect_right

from pydantic import BaseModel

from lucky_schema.catalog import Record
from lucky_sync.encoding.wire import ServerRow
from lucky_sync.local.outbox import Entry
from lucky_sync.remote.server import Server


class History(BaseModel):
    epochs: list[tuple[int, int, int | None]]
    """Each one's first position, first unsettled position, and last position if it has ended.

    The first holds the plain transaction IDs of version 0.1.
    """

    @classmethod
    async def of(cls, server: Server) -> "History":
        return await server.call("lucky_history", cls)

    @property
    def first(self) -> int:
        """Where positions begin to be reliable."""
        return self.epochs[1][0]

    def has_epoch(self, start: int) -> bool:
        return self._epoch_at(start)[0] == start

    def is_settled(self, position: int) -> bool:
        """Whether what was written at this position has certainly survived."""
        return position < self._epoch_at(position)[1]

    def is_lost(self, position: int) -> bool:
        """Whether what was written at this position was certainly rolled back."""
        end = self._epoch_at(position)[2]
        return end is not None and position > end

    def _epoch_at(self, position: int) -> tuple[int, int, int | None]:
        return self.epochs[bisect_right(self.epochs, position, key=lambda epoch: epoch[0]) - 1]

    def was_rolled_back(self, entry: Entry, theirs: ServerRow) -> bool:
        """Whether the server lost the push that `entry` records, and has had no other since.

        The row's position cannot tell, since a scrub or a clean-up job moves that without a push.
        """
        position, epoch = entry.xid or 0, theirs.pushed_in
        return self.is_lost(position) and epoch is not None and epoch <= position

    def supersedes(self, mine: Record, entry: Entry, theirs: ServerRow) -> bool:
        """Whether this file's copy is known to be later than the server's."""
        if self.was_rolled_back(entry, theirs):
            return True
        position = entry.xid or 0
        is_lost = self.is_lost(position)
        if theirs.xid <= position:
            return is_lost or position >= self.first
        # The server's copy was written after the restore, perhaps by an older copy of this file
        # or a clean-up job. The order is only certain if it has not finished and this one has.
        is_running = theirs.is_marked or theirs.record.get("end_time") is None
        return is_lost and is_running and mine.get("end_time") is not None
