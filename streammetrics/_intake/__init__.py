"""The way in: from the arguments of `update` to the state."""
