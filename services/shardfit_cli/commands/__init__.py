"""The commands. A function's parameters are its flags, and its docstring is its help.

Every module here is loaded whichever command runs, even for --help and for each service's start. So a module imports
anything slow inside the function that needs it: the readers, the learners, the clients, numba and FastAPI.

A module is named after its command, except for two:

manage.py    watch, cancel, download, delete and alias, which act on a running cluster.
services.py  up, scale, datasplit, aggregator and worker, which run a cluster.
"""
