"""Routes that two services declare alike, so that the aggregator can pass calls on and still list them in its spec.

datasplit answers `datasets` and `scoring_parts`, and a worker answers `predict`.
"""
