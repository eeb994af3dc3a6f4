"""The readers, one for each format. A reader cuts a file into `Part`s, each of which parses to a `Chunk` of rows.

- Delimited text: `csv_dialect` finds the layout, `csv_kernels` finds where quoted records end, and `csv` parses.
  `totals` notices a last row of totals.
- One record a line: `lines` cuts the file for `json_lines`, `libsvm` and `vw`. The last two share `tokens`, and
  `vw_hash` is Vowpal Wabbit's hash. `json_rows` reads the rows of a JSON request.
- Typed columns: `parquet` and `arrow` (which also reads ORC) feed `record_batches`. `xlsx` reads workbooks.
- `hive_partitions` adds the columns that `key=value` folders stand for, whatever the format.
"""
