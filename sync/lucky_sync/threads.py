"""Pulling a checkpoint thread."""

from lucky_sync.link import Link
from lucky_sync.reports import PullReport


async def pull_thread(link: Link, report: PullReport, thread_id: str) -> None:
    raise NotImplementedError
