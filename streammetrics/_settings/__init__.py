"""What an accumulator was asked to do, checked once and then immutable."""
