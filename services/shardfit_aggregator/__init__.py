"""The service that users call. It hosts parameter stores, and owns jobs, leases, models and streams.

- `app`: builds the service. Each package below has a `routes` module that translates HTTP, and classes that decide.
- `cluster`: which workers are alive, and how work is handed to them.
- `jobs`: the life of a job of any kind.
- `training`, `scoring`: the two kinds of job.
- `models`: trained and uploaded models, and their aliases.
- `stores`: users' parameter stores.
- `streams`: live learners.
- `proxy`: routes that datasplit or a worker answers.
- `dashboard`: serves the pages in `static/`.
- `condition`: waiting for a condition on the event loop.
"""
