"""Model files: one file of listed classes and plain arrays, with no pickle."""

from ._container import ModelFileError
from ._decode import load
from ._encode import UnsavableError, save

__all__ = ["ModelFileError", "UnsavableError", "load", "save"]
