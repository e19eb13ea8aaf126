"""Classes, grades and label sets."""
