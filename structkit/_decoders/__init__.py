"""Cython decoders: batched, serial searches that release the GIL."""
