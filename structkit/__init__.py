"""Structured prediction: name a loss, get the valid outputs that minimise it."""
