"""Spaces and losses that are built from others."""
