"""Label Studio: a JSON list of tasks, each with its data and its annotations."""
