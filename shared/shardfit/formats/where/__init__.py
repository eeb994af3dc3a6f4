"""Conditions on rows: `parser.py` turns the text into a tree, and `filter.py` evaluates it."""
