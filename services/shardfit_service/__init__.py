"""What the three services share.

`settings` configure a service, `app` builds its FastAPI app, and `server` runs that on a socket from `addresses`.
`http/` has what every route relies on, `routes/` the routes that two services both declare, and `storage/` the state
folder. `model_cache` keeps models loaded for scoring. `datasplit_client` fetches rows from several datasplits.
`logs`, `metrics` and `malloc` look after the process.
"""
