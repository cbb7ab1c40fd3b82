"""What a task and a metric are. The core works from these declarations, and knows no task by name."""
