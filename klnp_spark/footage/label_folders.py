"""Labels as a folder for each concept, which holds the files that show it, or copies or links."""

import posixpath
from collections import defaultdict

import numpy as np
import pyarrow as pa

from klnp_spark.errors import InputError
from klnp_spark.footage.files import Locate, digest_at, has_media_name, list_files
from klnp_spark.formats.columns import listing
from klnp_spark.labels import LabelTable
from klnp_spark.store.catalogue import File
from klnp_spark.store.files import Location


class LabelFolder:
    """Files are matched by content, so it does not matter what a copy is called."""

    def __init__(self, location: Location, archive: Location, locate: Locate) -> None:
        self._name, self._locate = str(location), locate
        self._digests: dict[str, str | None] = {}
        files = list_files(location, archive)
        self._files = [f for f in files if "/" in f.source and has_media_name(f.source)]
        if not self._files:
            raise InputError(
                f"{location} has no folder with videos or images in it. For labels, give a table, "
                "or a folder with a subfolder for each concept."
            )

    def strangers(self, held: dict[str, File]) -> list[File]:
        """One file of each content that the archive lacks, named from the labels' folder down."""
        known, top = {file.digest for file in held.values()}, posixpath.basename(self._name)
        firsts = {digest: file for file, digest in reversed(self._contents(held))}
        strangers = (file for digest, file in firsts.items() if digest and digest not in known)
        return [file._replace(source=f"{top}/{file.source}") for file in strangers]

    def labels(self, held: dict[str, File]) -> LabelTable:
        """For whole files, by source. Each is negative for the concepts whose folders lack it."""
        sources = defaultdict(list)
        for file in held.values():
            if file.scan:
                sources[file.digest].append(file.source)
        rows, unused = [], []
        for file, digest in self._contents(held):
            concept = file.source.partition("/")[0]
            rows += [{"id": s, "concept": concept, "label": 1} for s in sources[digest or ""]]
            unused += [] if sources[digest or ""] else [file.source]
        if not rows:
            raise InputError(f"{self._name}: none of its files is among the archive's shots.")
        labels = LabelTable.from_long(pa.Table.from_pylist(rows), self._name)
        notices = [f"{self._name}: each file is negative for the concepts whose folders lack it."]
        if unused:
            notices.append(f"{self._name}: these have no shots in the archive: {listing(unused)}.")
        return LabelTable(labels.ids, labels.concepts, np.maximum(labels.matrix, 0), tuple(notices))

    def _contents(self, held: dict[str, File]) -> list[tuple[File, str | None]]:
        recorded = {(f.path, f.size, f.modified): f.digest for f in held.values()}
        for file in self._files:
            if file.path not in self._digests:
                digest = recorded.get((file.path, file.size, file.modified))
                self._digests[file.path] = digest or digest_at(self._locate(file.path))
        return [(file, self._digests[file.path]) for file in self._files]
