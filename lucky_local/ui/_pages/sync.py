"""Where the file stands with its server."""

from functools import partial

from starlette.responses import Response

from lucky_local.ui._visit import Visit
from lucky_sync import status
from lucky_sync.reconcile import conflicts


def sync(visit: Visit) -> Response:
    return visit.show(
        "sync.html",
        daemon_pid=visit.read(status.daemon_pid),
        page=visit.paged(partial(visit.read, conflicts.list_set_aside)),
        full=visit.store.sync_status() if visit.get("all") else None,
    )


def indicator(visit: Visit) -> Response:
    return visit.show("indicator.html")
