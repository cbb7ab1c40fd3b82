"""Compiling and running numba kernels."""
