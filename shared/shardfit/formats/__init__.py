"""Readers that turn files, frames and JSON rows into typed columns.

Start at `reading.py`, which picks each file's reader with `detect.py` and `signatures.py`, and parses its parts in
parallel into the chunks of `chunks.py`. `table.py` numbers the rows of many chunks, and `row_views.py` serves them.

- `io/` finds and opens files, wherever they are.
- `readers/` has a reader for each format.
- `cells/` parses one column's values: numbers, dates, categories.
- `schema/` decides how each column is read, and joins the files' columns into one schema.
- `where/` chooses rows by a condition.
"""
