"""Finds the files that a source names, and gives their bytes, wherever they are stored.

In reading order:

- `locations`: the forms of a location, which is a path, a URI or a member of an archive.
- `storage`: opens, describes and lists any location. It leaves URIs to `http`, and to `remote`, which wraps fsspec.
- `sources`: turns folders and globs into `SourceFile`s. `lake_tables` notices the folders that are tables, and `delta`
  reads a Delta table's log. `in_memory` lets an Arrow table stand for a file.
- `decompress`: unpacks a file, within the bound that `expansion_limit` sets.
- `byte_ranges`: cuts text into parts that can be parsed in parallel.
- `destinations`: writes results to a path or a URI.
"""
