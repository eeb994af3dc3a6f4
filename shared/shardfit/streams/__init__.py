"""Online learners that predict each example and then learn it, with no I/O.

`initial_model` makes the model that a stream begins with. On a worker, `host` answers each batch, which `batches` reads
as rows. On the aggregator, `dedup` remembers the batches that were learned, so that a retry is not learned twice,
and `daemon_protocol` turns what a TCP client sends into batches, and their answers into lines.
"""
