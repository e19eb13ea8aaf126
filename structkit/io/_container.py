"""The bytes of a model file: a header, a JSON manifest, raw arrays at multiples of 64, and a CRC-32 of all that."""

import json
import os
import secrets
import stat
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._memory import require_memory
from ..parallel import spans

# As in PNG, the odd bytes show a transfer in text mode.
_MAGIC = b"\x89structkit\r\n"
# The magic, the format, the length of the manifest and the length of the file.
_HEADER = struct.Struct("<12sIQQ")
_CHECKSUM = struct.Struct("<I")
_ALIGNMENT = 64
# Small enough to stay in the cache between the checksum and the copy.
_CHUNK = 2**20


class ModelFileError(ValueError):
    """A file is no model file, is damaged, or comes from a newer structkit."""


def padded(size: int) -> int:
    """The room that this many bytes take."""
    return size + -size % _ALIGNMENT


def write(path: Path, version: int, manifest: Any, arrays: list[np.ndarray]) -> None:
    """Write a new file beside ``path``, then rename it, so that ``path`` is whole at every moment."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise ValueError(f"path must name a regular file, but {path} is a folder or a device.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Create it first.")
    text = json.dumps(manifest, separators=(",", ":"), allow_nan=False).encode()
    start = padded(_HEADER.size + len(text))
    size = start + sum(padded(array.nbytes) for array in arrays) + _CHECKSUM.size
    head = (_HEADER.pack(_MAGIC, version, len(text), size) + text).ljust(start)
    temporary = path.with_name(f".structkit-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                temporary.chmod(stat.S_IMODE(path.stat().st_mode))
            file.write(head)
            checksum = zlib.crc32(head)
            for chunk in _chunks(arrays):
                checksum = zlib.crc32(chunk, checksum)
                file.write(chunk)
            file.write(_CHECKSUM.pack(checksum))
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _chunks(arrays: list[np.ndarray]) -> Iterator[Any]:
    """The bytes of each array in C order, then its padding. No array is copied whole."""
    for array in arrays:
        entries = array.reshape(-1) if array.flags.c_contiguous else array.flat
        for span in spans(array.size, _CHUNK // array.itemsize + 1):
            yield entries[span].view(np.uint8)
        yield bytes(-array.nbytes % _ALIGNMENT)


def read(path: Path, newest: int, mmap: bool) -> tuple[int, bytes, np.ndarray]:
    """The format, the manifest and the bytes of the arrays, once the checksum has matched."""
    if path.exists() and not path.is_file():
        raise ModelFileError(f"{path} is not a structkit model file: it is a folder or a device.")
    with path.open("rb") as file:
        header, actual = file.read(_HEADER.size), os.fstat(file.fileno()).st_size
        if not header or header[: len(_MAGIC)] != _MAGIC[: len(header)]:
            raise ModelFileError(f"{path} is not a structkit model file. load reads only what structkit.save wrote.")
        if len(header) < _HEADER.size:
            raise ModelFileError(f"{path} is truncated: it ends within its header. Copy or save it again.")
        _, version, manifest_size, size = _HEADER.unpack(header)
        if version > newest:
            raise ModelFileError(
                f"{path} has format {version}, newer than this structkit's format {newest}. Upgrade structkit."
            )
        if actual != size:
            fault = "truncated" if actual < size else "damaged"
            raise ModelFileError(f"{path} is {fault}: it has {actual:,} bytes, not {size:,}. Copy or save it again.")
        file.seek(0)
        if mmap:
            # Copy on write: the model may change its arrays, and the file never changes.
            content = np.asarray(np.memmap(file, np.uint8, "c"))
        else:
            require_memory(size, f"Loading {path}", "Use mmap=True.")
            content = np.empty(size + _ALIGNMENT, np.uint8)
            content = content[-content.ctypes.data % _ALIGNMENT :][:size]
        checksum, end = 0, size - _CHECKSUM.size
        for span in spans(end, _CHUNK):
            if not mmap:
                file.readinto(content[span].data)
            checksum = zlib.crc32(content[span].data, checksum)
        file.seek(end)
        if file.read() != _CHECKSUM.pack(checksum):
            raise ModelFileError(f"{path} is damaged: its checksum does not match. Copy or save it again.")
    stop = _HEADER.size + manifest_size
    return version, content[_HEADER.size : stop].tobytes(), content[padded(stop) : end]
