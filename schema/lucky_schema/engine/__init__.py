"""The SQLite engine: connections, locks, transactions, and reading and writing rows."""
