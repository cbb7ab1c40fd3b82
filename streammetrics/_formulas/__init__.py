"""Metrics: pure functions of statistics."""
