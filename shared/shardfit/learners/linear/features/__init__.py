"""From rows to terms: a slot and a value each.

coding             what a model records of how it hashes
hasher             hashes the features of any rows
category_hash      hashes a table's categories and words
interactions       which namespaces are multiplied with which
absent_namespaces  notes on the interactions whose namespaces do not occur
terms              kernels that expand a hashed row into its terms
feature_names      finds the name of the feature in a slot
"""
