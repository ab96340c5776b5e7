"""Showing a shot at full size. Only files that the catalogue names for a shot are opened."""

from __future__ import annotations

import os
import threading
from functools import lru_cache
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.store.catalogue import Catalogue, files_by_source

if TYPE_CHECKING:
    from klnp_spark.media.guard import Guard


class Screen:
    def __init__(self) -> None:
        self._guard: Guard | None = None
        self._lock = threading.Lock()
        self._clip = lru_cache(maxsize=16)(self._make_clip)

    def show(self, catalogue: Catalogue, id: str) -> tuple[bytes, str]:
        """A film or a picture, and its media type."""
        (shot,) = catalogue.shots([id]).to_pylist()
        if shot["source"] is None:
            raise InputError(f"The archive has no footage for the id {id!r}.")
        listed = catalogue.files.filter(pc.equal(catalogue.files["source"], shot["source"]))
        file = files_by_source(listed)[shot["source"]]
        if not os.path.isfile(file.path) or os.path.getsize(file.path) != file.size:
            raise InputError(
                f"{shot['path']} has moved or changed, or is not on this machine. Give its folder "
                "to `klnp add` here, and the archive will find it."
            )
        if shot["end_s"]:
            return self._clip(file.path, shot["start_s"], shot["end_s"]), "video/webm"
        from klnp_spark.media.pictures import read_picture, thumbnail

        return thumbnail(read_picture(file.path, shot["path"]), 1024), "image/jpeg"

    def close(self) -> None:
        if self._guard:
            self._guard.close()

    def _make_clip(self, path: str, start_s: float, end_s: float) -> bytes:
        """In a child process, so that a decoder's crash costs one clip and not the server."""
        from klnp_spark.media.guard import Guard
        from klnp_spark.web.clips import make_clip

        with self._lock:
            self._guard = self._guard or Guard(timeout_s=30)
            try:
                return self._guard.run(make_clip, path, start_s, end_s)
            except InputError as error:
                raise InputError(f"{os.path.basename(path)!r} cannot be played: {error}.") from None
