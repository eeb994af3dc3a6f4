"""Decides what a worker of a spread job sends next, and to whom. It does no I/O.

A parent is only a short cut. Whenever it does not return the common reply, the worker turns to the aggregator, whose
store counts each shard once however often it arrives.
"""

from shardfit.stats.results import combine
from shardfit.training.protocol import Parent, RoundReply, RoundRequest, WorkerStatus
from shardfit.training.shard_runner import ShardRunner


class RoundCaller:
    """A worker's next call. Wait briefly for `children` and `include` them, then send `request` and report the outcome.

    The call goes to `parent`, or to the aggregator if that is None. Pass its reply on to the included children. If the
    aggregator refuses it, they must call the aggregator themselves.
    """

    request: RoundRequest
    parent: Parent | None
    children: list[str]

    def __init__(self, runner: ShardRunner) -> None:
        self._runner = runner
        self._computed: RoundRequest | None = None  # the latest with this worker's own statistics alone
        self.ask_aggregator()

    def ask_aggregator(self) -> None:
        """Only ask what to do, and so find out whether the statistics are still wanted."""
        self.request = self._runner.pull_request()
        self.parent = None
        self.children = []

    def include(self, other: RoundRequest) -> None:
        """Add another worker's request, which is of the same epoch and step, to this one."""
        own = self.request
        own.combined = [*own.combined, _status_of(other), *other.combined]
        own.lease_version = min(own.lease_version, other.lease_version)
        # Two workers may have computed a shard that moved. One's lease is then out of date, so it will ask again.
        if other.result and set(own.parts).isdisjoint(other.parts):
            own.parts = own.parts + other.parts
            own.result = combine([own.result, other.result]) if own.result else other.result

    def bypass_parent(self, is_unreachable: bool) -> None:
        """Send the same request to the aggregator, since the parent has not taken it or has not answered."""
        assert self.parent is not None
        self.request.unreachable = self.parent.worker if is_unreachable else None
        self.parent = None

    def on_reply(self, reply: RoundReply) -> None:
        """Compute the round that the reply asks for, unless it is a parent's and was meant for another worker."""
        if self.parent and reply.lease:
            self.ask_aggregator()
            return
        del self.request  # or two rounds' statistics would be held at once
        self.request = self._repeat(reply) or self._compute(reply)
        lease = self._runner.lease
        begins_round = bool(reply.steps) and self.request.parts == lease.shards  # otherwise the others are past it
        self.parent = lease.parent if begins_round else None
        self.children = lease.children if begins_round else []

    def _compute(self, reply: RoundReply) -> RoundRequest:
        if reply.steps:
            self._computed = None
        request = self._runner.run_round(reply)
        if request.result:
            self._computed = request.model_copy()
        return request

    def _repeat(self, reply: RoundReply) -> RoundRequest | None:
        """Return the statistics that were computed before, if the reply wants just those."""
        earlier = self._computed
        if not earlier or reply.steps or earlier.parts != reply.wanted:
            return None
        now = self._runner.pull_request()
        if (earlier.epoch, earlier.version) != (now.epoch, now.version):
            return None
        request = self._runner.run_round(reply.model_copy(update={"wanted": []}))
        request.parts = earlier.parts
        request.result = earlier.result
        request.seconds = earlier.seconds
        return request


def _status_of(request: RoundRequest) -> WorkerStatus:
    return WorkerStatus.unchecked(**{name: getattr(request, name) for name in WorkerStatus.model_fields})
