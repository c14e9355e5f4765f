"""A command's work over many recordings: workers, and resuming where a run stopped."""
