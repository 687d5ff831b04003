"""Sync's bookkeeping on the laptop: the outbox, the ledger, saved state and lock files."""
