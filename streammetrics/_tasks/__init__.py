"""The accumulators: one shared class, and what each task adds to it."""
