"""Keeps old pickles loading: those of release 28190f2 name this module. Nothing else imports it."""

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
