"""The client of streams, which are live learners on a cluster.

sender.py  `Sender`, the public class: examples in, answers out.
window.py  The examples in flight: grouped into numbered batches, posted by a few threads, and answered in order.
rows.py    A mapping as a JSON example.
rest.py    `StreamClient`: the aggregator's routes for one stream. `shardfit send` uses it and the window directly.

Both senders use namespace_watch.py, which notes the interactions whose namespaces they have not sent.
"""
