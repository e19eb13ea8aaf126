"""Ridge regression: exact, and on finite features."""
