"""Turns features into bins, once for each job.

choose_features   picks the features that can be split, and lays out their bins (aggregator)
edges             finds bin edges and categories in the sample (aggregator)
bin_rows          puts a shard's rows in those bins (worker)
"""
