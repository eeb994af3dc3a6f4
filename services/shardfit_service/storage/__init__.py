"""A service's state folder.

- `documents`: keeps messages in SQLite.
- `full_disk`: lets those be deleted while the disk is full.
- `snapshot_log`: keeps what changes often.
"""
