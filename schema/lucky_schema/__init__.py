"""Tables, value types, and opening and migrating a file. Private to lucky-local."""
