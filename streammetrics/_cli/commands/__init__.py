"""What each command does. These load polars and numba, so `options` imports them only to run them."""
