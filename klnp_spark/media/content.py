"""Telling a file by what it holds."""

import hashlib
import io
from typing import BinaryIO

_SAMPLES, _SAMPLE_BYTES = 8, 2**14


def content_digest(stream: BinaryIO) -> str:
    """Of the size and evenly spaced samples, so that a tape costs no more than a photo."""
    size = stream.seek(0, io.SEEK_END)
    digest = hashlib.sha256(str(size).encode())
    for sample in range(_SAMPLES if size > _SAMPLE_BYTES else 1):
        stream.seek(max(0, size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1))
        digest.update(stream.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:32]
