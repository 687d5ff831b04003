"""Opening a file, and the two classes that users call: `Store` and `AsyncStore`."""
