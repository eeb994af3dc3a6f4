"""Scoring jobs in the aggregator.

- `service`: the kind of job. It has datasplit read the table, and cuts that into parts.
- `dispatcher`: hands the parts to the workers.
"""
