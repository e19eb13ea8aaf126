"""The bytes of a model file: a header, a JSON manifest, raw arrays at multiples of 64, and a CRC-32 of all that."""

import json
import os
import secrets
import stat
import struct
import threading
import zlib
from collections.abc import Iterable, Iterator
from operator import call
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._memory import require_memory
from ..parallel import run, spans

# As in PNG, the odd bytes show a transfer in text mode.
_MAGIC = b"\x89structkit\r\n"
# The magic, the format, the length of the manifest and the length of the file.
_HEADER = struct.Struct("<12sIQQ")
_CHECKSUM = struct.Struct("<I")
_ALIGNMENT = 64
# The most that is copied at once from an array with gaps.
_CHUNK = 2**20
# From this size on, a second thread for the checksum repays its start.
_THREADED = 2**23
_PAGE = 2**12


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
            steps = [lambda: file.writelines(_chunks(arrays)), lambda: _checksum(_chunks(arrays), zlib.crc32(head))]
            _, checksum = run(call, steps) if size >= _THREADED else map(call, steps)
            file.write(_CHECKSUM.pack(checksum))
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _checksum(chunks: Iterable[Any], checksum: int = 0) -> int:
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return checksum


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
        end = size - _CHECKSUM.size
        if mmap:
            # Copy on write: the model may change its arrays, and the file never changes.
            content = np.asarray(np.memmap(file, np.uint8, "c"))
            checksum = zlib.crc32(content[:end].data)
        else:
            require_memory(size, f"Loading {path}", "Use mmap=True.")
            content = np.empty(size + _ALIGNMENT, np.uint8)
            content = content[-content.ctypes.data % _ALIGNMENT :][:size]
            checksum = _fill(content[:end], file)
        file.seek(end)
        if file.read() != _CHECKSUM.pack(checksum):
            raise ModelFileError(f"{path} is damaged: its checksum does not match. Copy or save it again.")
    stop = _HEADER.size + manifest_size
    return version, content[_HEADER.size : stop].tobytes(), content[padded(stop) : end]


def _fill(content: np.ndarray, file: BinaryIO) -> int:
    """Read the start of a file into ``content``, and return its checksum. The caller sums while workers read."""
    checksum, lock = 0, threading.Lock()

    def read_part(span: slice) -> Any:
        # The first touch of a page can cost more than reading it, and needs no lock.
        content[span][::_PAGE] = 0
        with lock:
            file.seek(span.start)
            file.readinto(content[span].data)  # type: ignore[attr-defined]
        return content[span].data

    def add(part: Any) -> None:
        nonlocal checksum
        checksum = zlib.crc32(part, checksum)

    if len(content) < _THREADED:
        return zlib.crc32(read_part(slice(0, len(content))))
    run(read_part, spans(len(content), _THREADED // 2), consume=add)
    return checksum
