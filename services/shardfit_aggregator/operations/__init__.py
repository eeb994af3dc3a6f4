"""An operator's routine.

- `backup`: `/v1/backup`, and restoring its file into a state folder.
- `monitoring`: the aggregator's metrics, and whether it is ready.
- `retention`: deletes old jobs, data sets and models, if the settings ask for that.
"""
