"""A job's progress bar, wherever the job runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shardfit.messages.jobs import Job
from shardfit.util.progress import progress_bar, show_metric

_SOLVER_METRICS = ("duality_gap", "residual_trace")


@contextmanager
def job_progress(job: Job, is_shown: bool) -> Iterator[Callable[[Job], None]]:
    """Open a progress bar, and yield a function that updates it from the job's latest state."""
    with progress_bar(job.kind, is_shown=is_shown and not job.ended) as show:

        def update(job: Job) -> None:
            if job.state not in ("failed", "cancelled"):
                show(job.progress, _caption(job))

        yield update


def _caption(job: Job) -> str:
    """Return the text beside the bar: what the job waits for, the rows scored, or the latest metric."""
    if job.detail:
        return job.detail + (f" (number {job.queue_position:,} in the queue)" if job.queue_position else "")
    if job.kind == "scoring":
        return f"{job.rows:,} rows"
    metrics = job.metrics.validation or job.metrics.train
    if not metrics:
        return ""
    role = "validation" if job.metrics.validation else "training"
    names = [name for name in metrics if name in _SOLVER_METRICS] or list(metrics)[:1]
    return f"{role} " + ", ".join(f"{name} {show_metric(metrics[name])}" for name in names)
