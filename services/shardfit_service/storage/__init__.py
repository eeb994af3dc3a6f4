"""A service's state folder. `documents` keeps messages in SQLite, and `snapshot_log` keeps what changes often."""
