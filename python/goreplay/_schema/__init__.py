"""What a step looks like, and how a caller's values are turned into it."""
