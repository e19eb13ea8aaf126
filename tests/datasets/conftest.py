"""Tiny files for the readers."""

import gzip

import pytest


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8"):
        content = text.encode(encoding)
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return write
