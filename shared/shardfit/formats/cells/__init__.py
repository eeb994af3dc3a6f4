"""Parsing the values of one column.

`casting.py` turns cells of text into a column of a given kind, with `numbers.py` and `timestamps.py`, and
`inference.py` guesses that kind. `arrow_types.py` and `python_values.py` handle values that already have a type.
`categories.py` and `zones.py` match categories and time zones to a model's. `names.py` matches column names.
"""
