"""One figure across processes: shared stores and the join of late labels."""
