"""Deciding how columns are read, and describing the result.

`source_plan.py` settles a source's decimal mark and order of dates, and makes a `column_plan.py` plan for each column,
which converts it. `unify.py` joins the files' columns into one schema, with the reading rules of `rules.py`.
`value_counts.py` and `profile.py` answer what a job first asks of that schema's rows.
"""
