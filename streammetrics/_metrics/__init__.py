"""The catalogue of each task, and users' own metrics."""
