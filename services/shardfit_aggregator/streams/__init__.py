"""Streams: learners that stay live on a worker and learn each batch as it is sent.

- `routes`: `/v1/streams`.
- `service`: creates, finds and deletes streams by name.
- `stream`: puts one stream's batches in order, logs them, and replaces a lost host.
- `hosts`: which worker hosts which stream, and the calls to it.
- `log`: one stream on disk.
- `daemon_routes`: `/v1/daemons`.
- `daemons`: the TCP ports on which streams answer as Vowpal Wabbit's daemon does.
- `daemon_clients`: the connections to those ports.
"""
