"""The way to a user's files, for which a Hadoop URI needs Spark and nothing needs an archive."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from klnp_spark.errors import InputError
from klnp_spark.store.files import Location, locate

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from klnp_spark.formats.label_values import MinusOne
    from klnp_spark.formats.numbering import Numbering
    from klnp_spark.labels import LabelTable

PathLike = str | os.PathLike[str]


class Files:
    def __init__(
        self,
        spark: SparkSession | None = None,
        master: str | None = None,
        spark_properties: Mapping[str, str] | None = None,
    ) -> None:
        self._spark, self._start = spark, (master, spark_properties or {})

    def _session(self) -> SparkSession:
        from klnp_spark.spark.session import start_spark

        return self._spark or start_spark(*self._start)

    def _locate(self, path: PathLike) -> Location:
        if not isinstance(path, str | os.PathLike):
            raise InputError(
                f"A value of type {type(path).__name__} cannot be read. Give a path or, for a "
                "table, a pandas or Spark DataFrame."
            )
        try:
            return locate(path, self._session)
        except OSError as error:
            raise InputError(f"{path} cannot be reached: {error.strerror}") from None

    def _load_labels(
        self,
        path: PathLike,
        minus_one: MinusOne | None,
        numbering: Callable[[], Numbering] | None = None,
        footage: bool = False,
    ) -> LabelTable:
        from klnp_spark.formats.labels import load_labels

        if minus_one not in (None, "no", "unknown"):
            raise InputError(f"−1 can mean no or unknown, not {minus_one!r}.")
        return load_labels(self._locate(path), minus_one, numbering, footage)

    def _has_footage(self, input: Location | None) -> bool:
        return False
