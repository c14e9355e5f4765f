"""One module for each task: what a decision is, how outputs are compared, and what to test."""
