"""From whatever the caller has to checked, flat numpy columns."""
