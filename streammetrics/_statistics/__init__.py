"""Small, mergeable summaries of rows, each beside the kernels that update it."""
