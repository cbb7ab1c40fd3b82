"""The mathematics: pure functions of rows and of statistics."""
