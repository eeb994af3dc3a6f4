"""Readers that turn files into typed rows."""
