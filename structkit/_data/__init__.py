"""Data as users hold it: frames in and out, labels, validation and scaling."""
