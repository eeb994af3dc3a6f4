"""Plumbing that knows nothing of models.

files       write a file so that it is whole or not there
progress    progress bars and notes on standard error
resources   the cores and the memory that this process may use
"""
