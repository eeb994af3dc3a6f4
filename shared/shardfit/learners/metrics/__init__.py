"""Metrics, from sums that add exactly across shards.

evaluator      the sums of some rows, and the link functions
many_classes   the further sums of over two classes
ranking        NDCG and MAP of queries
summary        the metrics that follow from the sums
"""
