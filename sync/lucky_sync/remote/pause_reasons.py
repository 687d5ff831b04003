"""Subclasses of SyncPaused, which let `lucky doctor` tell the causes apart."""

from lucky_schema.errors import SyncPaused


class NotSignedIn(SyncPaused):
    """There is no login, or the server does not accept it."""


class NotAMember(SyncPaused):
    """The account has not been added to the team."""


class SchemaBehind(SyncPaused):
    """The server lacks some or all of this release's migrations."""


class LinkBroken(SyncPaused):
    """The project or the user is not the one that the file has synced with."""


class ReadOnlyDatabase(SyncPaused):
    """The database takes no writes. Pulls still work."""

    stops_only_pushes = True
