"""Where pickles of release 28190f2 look for these classes."""

from shardfit.messages.jobs import (
    DataUsed,
    Gaps,
    Job,
    JobEvent,
    JobRequest,
    Metrics,
    Output,
    ScoringRequest,
    Seconds,
    WorkerShare,
)

__all__ = [
    "DataUsed",
    "Gaps",
    "Job",
    "JobEvent",
    "JobRequest",
    "Metrics",
    "Output",
    "ScoringRequest",
    "Seconds",
    "WorkerShare",
]
