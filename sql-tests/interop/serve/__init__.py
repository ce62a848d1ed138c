"""`icefold serve`, as its clients see it."""
