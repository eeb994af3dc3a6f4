"""The clients of parameter stores. The rules that a store itself follows are in `shardfit.store`.

store.py       `Store`, the public class: push, pull and the rest. async_store.py wraps it for asyncio.
values.py      A caller's keys and arrays, checked and converted for messages, and back.
call_queue.py  The order in which calls are sent: by priority, but in order on each key.
rank.py        One rank's side of the protocol: each key's round and residual, and polling until other ranks have come.
backends.py    Where requests go: to a store in this process, or to an aggregator.
"""
