"""The bytes of a model file: a header, a JSON manifest, raw arrays at multiples of 64, and a CRC-32 of all that."""

import json
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from zlib_ng.zlib_ng import crc32

from .._backend._memory import require_memory

FilePath: TypeAlias = str | os.PathLike[str]

ALIGNMENT = 64
# As in PNG, the odd bytes show a transfer in text mode.
_MAGIC = b"\x89structkit\r\n"
# The magic, the format, the length of the manifest and the length of the file.
_HEADER = struct.Struct("<12sIQQ")
_CHECKSUM = struct.Struct("<I")
# The CRC-32 of any bytes that end in the CRC-32 of the rest.
_WHOLE = 0x2144DF1C
_JSON = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False)
# This much is copied and summed at once, while it is in the cache.
_CHUNK = 2**20


class ModelFileError(ValueError):
    """A file is no model file, is damaged, or comes from a newer structkit."""


def padded(size: int) -> int:
    """The room that this many bytes take."""
    return size + -size % ALIGNMENT


def write(path: FilePath, version: int, manifest: Any, arrays: list[np.ndarray]) -> None:
    """Write a new file beside ``path``, then rename it, so that ``path`` is whole at every moment."""
    path = os.path.realpath(path) if os.path.islink(path) else os.fspath(path)
    folder, earlier = os.path.dirname(path), os.stat(path) if os.path.exists(path) else None
    if earlier is not None and not stat.S_ISREG(earlier.st_mode):
        raise ValueError(f"path must name a regular file, but {path} is a folder or a device.")
    if not os.path.isdir(folder or os.curdir):
        raise FileNotFoundError(f"The folder {folder} does not exist. Create it first.")
    text = _JSON.encode(manifest).encode()
    start = padded(_HEADER.size + len(text))
    size = start + sum(padded(array.nbytes) for array in arrays) + _CHECKSUM.size
    head = (_HEADER.pack(_MAGIC, version, len(text), size) + text).ljust(start)
    temporary = os.path.join(folder, f".structkit-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb", opener=partial(os.open, mode=0o666 if earlier is None else 0o600)) as file:
            if earlier is not None:
                _copy_access(earlier, temporary)
            _store(head, arrays, file)
        os.replace(temporary, path)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
        raise


def _store(head: bytes, arrays: list[np.ndarray], file: BinaryIO) -> None:
    """Write the head, the arrays and their checksum, through to the disk."""
    checksum = 0
    for chunk in chain([head], _chunks(arrays)):
        file.write(chunk)
        checksum = crc32(chunk, checksum)
    file.write(_CHECKSUM.pack(checksum))
    file.flush()
    os.fsync(file.fileno())


def _copy_access(earlier: os.stat_result, path: str) -> None:
    """Give a new file the owner, group and mode of the one that it replaces, or else no wider access."""
    mode = stat.S_IMODE(earlier.st_mode)
    if hasattr(os, "chown"):
        try:
            os.chown(path, earlier.st_uid if os.geteuid() == 0 else -1, earlier.st_gid)
        except OSError:  # the user is not in that group, and their own must not gain its rights
            mode &= ~stat.S_IRWXG
    os.chmod(path, mode)


def _chunks(arrays: list[np.ndarray]) -> Iterator[Any]:
    """The bytes of each array in C order, then its padding. No array is copied whole."""
    for array in arrays:
        entries, step = array.ravel() if array.flags.c_contiguous else array.flat, -(-_CHUNK // array.itemsize)
        for first in range(0, array.size, step):
            yield entries[first : first + step].view(np.uint8)
        yield bytes(-array.nbytes % ALIGNMENT)


def read(path: FilePath, newest: int, mmap: bool) -> tuple[int, bytes, np.ndarray]:
    """The format, the manifest and the bytes of the arrays, once the checksum has matched."""
    # Opening a pipe would wait for a writer.
    if not stat.S_ISREG(os.stat(path := os.fspath(path)).st_mode):
        raise ModelFileError(f"{path} is not a structkit model file: it is a folder or a device.")
    with open(path, "rb") as file:
        header, actual = file.read(_HEADER.size), file.seek(0, os.SEEK_END)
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
        if mmap:
            # Copy on write: the model may change its arrays, and the file never changes.
            content = np.asarray(np.memmap(file, np.uint8, "c"))
        else:
            require_memory(size, f"Loading {path}", "Use mmap=True.")
            content = np.empty(size + ALIGNMENT, np.uint8)
            content = content[-content.ctypes.data % ALIGNMENT :][:size]
            file.seek(0)
            file.readinto(content.data)
    if crc32(content) != _WHOLE:
        raise ModelFileError(f"{path} is damaged: its checksum does not match. Copy or save it again.")
    stop = _HEADER.size + manifest_size
    return version, content[_HEADER.size : stop].tobytes(), content[padded(stop) : -_CHECKSUM.size]
