"""`Archive`: every command as a method. Heavy libraries load only when a method needs them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from klnp_spark.archive.base import PathLike, local_file
from klnp_spark.archive.labelling import Labelling
from klnp_spark.archive.measuring import Measuring
from klnp_spark.archive.updating import Updating
from klnp_spark.errors import InputError
from klnp_spark.progress import Progress
from klnp_spark.status import describe
from klnp_spark.store.manifest import Manifest
from klnp_spark.terms import CUTOFF

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession


class Archive(Updating, Measuring, Labelling):
    """A folder of shots, graphs, labels and scores, at a local path or a Hadoop URI.

    Without `spark`, the running session is used, or one is started when it is first needed, on
    `master` and with `spark_properties`. With `verbose`, progress goes to standard error.
    """

    @classmethod
    def open(cls, path: PathLike, spark: SparkSession | None = None, **options: Any) -> Archive:
        """An archive that exists. `Archive(path)` also stands for one that `annotate` will make."""
        archive = cls(path, spark, **options)
        archive._manifest()
        return archive

    def status(self) -> dict[str, Any]:
        """What the archive holds, as JSON values."""
        return self._read(lambda manifest: describe(self._root, manifest))

    def table(self, name: str, top: int | None = CUTOFF) -> pa.Table:
        """A whole table in memory: such as scores, ranking, graph, labels, features or shots.

        `top` is how many shots of each concept `ranking` lists, and 0 or None means all.
        """
        import pyarrow as pa

        from klnp_spark.tables import Tables

        def read(manifest: Manifest) -> pa.Table:
            schema, batches = Tables(self._root, manifest, _depth(top)).stream(name)
            return pa.Table.from_batches(batches, schema)

        return self._read(read)

    def to_pandas(self, name: str, top: int | None = CUTOFF) -> pd.DataFrame:
        """The same table as a pandas DataFrame."""
        return self.table(name, top).to_pandas()

    def to_spark(self, name: str, top: int | None = CUTOFF) -> DataFrame:
        """The same table as a Spark DataFrame. The executors read `scores` and `features`."""
        from klnp_spark.spark.frames import spark_table

        asked = name, _depth(top)
        return self._read(lambda held: spark_table(self._session(), self._root, held, *asked))

    def export(
        self,
        table: str,
        out: PathLike,
        format: str | None = None,
        top: int | Literal["auto"] | None = "auto",
        *,
        concepts: Sequence[str] = (),
        source: str | None = None,
        media_url: str | None = None,
    ) -> int:
        """Write a table to a local file, and return its number of rows.

        `top`, `concepts` and `source` narrow `ranking`. `media_url` is for Label Studio.
        """
        from klnp_spark.exports import export
        from klnp_spark.settings import split_names
        from klnp_spark.tables import Selection

        selection = Selection(split_names(concepts), source)
        depth = top if top == "auto" else _depth(top)
        options = local_file(out), format, depth, selection, media_url, Progress(self._verbose)
        return self._read(lambda manifest: export(self._root, manifest, table, *options))


def _depth(top: int | None) -> int | None:
    if top is not None and top < 0:
        raise InputError(f"`top` is a number of shots, or 0 for all, so it cannot be {top}.")
    return top or None
