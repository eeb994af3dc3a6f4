"""The service that turns files into data sets, and serves their rows from a cache."""
