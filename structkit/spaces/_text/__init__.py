"""Sequences of labels, and strings."""
