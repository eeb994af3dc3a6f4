"""Scoring whole tables, in one process or as a job."""
