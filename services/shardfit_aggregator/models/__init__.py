"""The models that the aggregator keeps.

- `routes`, `alias_routes`: `/v1/models` and `/v1/aliases`.
- `registry`: the models' files and descriptions.
- `aliases`: names that point at models, and can be rolled back.
"""
