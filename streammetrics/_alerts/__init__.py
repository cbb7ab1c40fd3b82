"""Limits on metrics, checked again and again without crying wolf."""
