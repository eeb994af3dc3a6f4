"""Histogram-based decision trees."""
