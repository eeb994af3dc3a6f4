"""How clients and services call a shardfit service over HTTP.

address.py     Where the cluster is: defaults, SHARDFIT_URL and SHARDFIT_TOKEN, and the checks of both.
endpoint.py    What every connection shares: a message becomes a request, and a failure becomes a ShardfitError.
connection.py  `Connection` and `AsyncConnection`, which send with httpx. Use these unless a round waits for the call.
               `connect_quickest` chooses between the two kinds for a user's client, which may be behind a proxy.
keepalive.py   `KeepAliveClient`, which writes to its sockets itself, and so saves a millisecond a call.
retry.py       The loop that repeats a call while a service is away.
"""
