"""How sure a value is: intervals for any metric, and for the difference of two."""
