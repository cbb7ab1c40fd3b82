"""Where rows go: statistics for each group and pane. Nothing here knows a metric."""
