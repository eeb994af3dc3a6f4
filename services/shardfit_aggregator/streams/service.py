"""Streams by name, from creating to deleting."""

import asyncio
from datetime import UTC, datetime

from shardfit.errors import ConflictError, LostError, NotFoundError, ShardfitError, TooLargeError, quoted
from shardfit.messages.streams import DaemonInfo, DaemonSettings, StreamInfo, StreamSettings
from shardfit.streams.dedup import DedupLog, SavedDedupLog
from shardfit.streams.initial_model import check_match, open_model
from shardfit_aggregator.models.registry import Models
from shardfit_aggregator.streams.daemons import Daemons
from shardfit_aggregator.streams.hosts import StreamHosts
from shardfit_aggregator.streams.log import StreamLog, StreamRecord
from shardfit_aggregator.streams.stream import LiveStream
from shardfit_service.storage.snapshot_log import LogFolder

MAX_STREAMS = 1000


class Streams:
    def __init__(self, place: LogFolder, hosts: StreamHosts, daemons: Daemons, models: Models, log_bytes: int) -> None:
        self.hosts = hosts
        self.daemons = daemons
        self._place = place
        self._models = models
        self._log_bytes = log_bytes
        self._lock = asyncio.Lock()
        self._streams: dict[str, LiveStream] = {}
        self._damaged: set[str] = set()
        for record in place.find_records(StreamRecord):
            log = StreamLog(place, record)
            dedup = DedupLog(SavedDedupLog())
            try:
                dedup = log.load().dedup
            except (ShardfitError, FileNotFoundError):
                self._damaged.add(record.name)
            self._streams[record.name] = LiveStream(log, dedup, hosts, log_bytes)

    def all(self) -> list[LiveStream]:
        """Return the streams, newest first."""
        return list(reversed(self._streams.values()))

    def find(self, name: str) -> LiveStream:
        if name in self._damaged:
            raise LostError(f"stream {quoted(name)} is lost, since its files are damaged: delete it")
        if name not in self._streams:
            raise NotFoundError(f"no such stream as {quoted(name)}")
        return self._streams[name]

    async def create(self, name: str, asked: StreamSettings) -> tuple[StreamInfo, bool]:
        """Create the stream unless one with these settings exists. Return its description, and whether it is new."""
        start = self._models.find(asked.init_model) if asked.init_model else None
        origin = start.sha256 if start else None
        async with self._lock:
            if name in self._streams:
                stream = self.find(name)
                check_match(asked, stream.record.info)
                if origin not in (None, stream.record.origin):
                    raise ConflictError(f"stream {quoted(name)} exists, and did not begin with this model")
                return stream.describe(), False
            if len(self._streams) >= MAX_STREAMS:
                raise TooLargeError(f"an aggregator holds at most {MAX_STREAMS:,} streams: delete one")
            start_model = await self._models.load(start.id) if start else None
            model, weight = await asyncio.to_thread(open_model, asked, start_model)
            about = {"learner": model.learner, "params": model.params, "task": model.task, "weight": weight}
            info = StreamInfo.model_validate(about | {"name": name, "created_at": datetime.now(UTC)})
            self.hosts.check_possible(info)
            log = StreamLog(self._place, StreamRecord(name=name, info=info, origin=origin))
            dedup = DedupLog(SavedDedupLog())
            await asyncio.to_thread(lambda: log.begin(model.to_bytes(), dedup))
            self._streams[name] = LiveStream(log, dedup, self.hosts, self._log_bytes)
            return info, True

    async def delete(self, name: str) -> None:
        async with self._lock:
            stream = self._streams[name] if name in self._damaged else self.find(name)
            await self.daemons.stop(name)
            await stream.erase()
            self._damaged.discard(name)
            del self._streams[name]

    async def start_daemon(self, name: str, asked: DaemonSettings) -> DaemonInfo:
        async with self._lock:
            return await self.daemons.start(self.find(name), asked)

    async def stop_daemon(self, name: str) -> None:
        async with self._lock:
            self.daemons.describe(name)  # which refuses a stream that has none
            await self.daemons.stop(name)
