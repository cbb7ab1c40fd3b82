"""Reports as JSON, as tables in a terminal, and as an HTML page."""
