"""The service that turns files into data sets, and serves their rows from a cache.

`app` puts it together. Its public routes are in `shardfit_service.routes`, and the aggregator's in `internal_routes`.

`catalog` follows each data set from registering to deleting, and has an `entry` for it. Files come from `uploads`, or
from the places that `access` allows. `ingest` parses them into the `cache`, and reads rows back. `scoring_io` gives
scoring jobs their rows and stores their results. `upgrade` keeps the data sets of earlier releases readable.
`crashes` gives up on files that kill the service.

Several datasplits each hold the catalog in a `ledger`. `placement` shares a data set's files among them, and `peers`
calls the others, at the routes in `peer_routes`.
"""
