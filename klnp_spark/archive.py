"""`Archive`: every command as a method. Heavy libraries load only when a method needs them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from klnp_spark.errors import ArchiveError, InputError
from klnp_spark.progress import Progress
from klnp_spark.status import describe
from klnp_spark.store.files import Location, locate, user_files
from klnp_spark.store.manifest import Manifest, read_manifest

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import SparkSession

    from klnp_spark.evaluation import Comparison, Evaluation
    from klnp_spark.formats.label_values import MinusOne
    from klnp_spark.labels import LabelTable
    from klnp_spark.spark.job import Job
    from klnp_spark.spark.sources import Source

PathLike = str | os.PathLike[str]
Result = TypeVar("Result")


class Archive:
    """A folder of shots, graphs, labels and scores, at a local path or a Hadoop URI.

    Without `spark`, the running session is used, or one is started when it is first needed, on
    `master` and with `spark_properties`. With `verbose`, progress goes to standard error.
    """

    def __init__(
        self,
        path: PathLike,
        spark: "SparkSession | None" = None,
        *,
        master: str | None = None,
        spark_properties: Mapping[str, str] | None = None,
        verbose: bool = False,
    ) -> None:
        self.path = os.fspath(path)
        self._spark, self._start, self._verbose = spark, (master, spark_properties or {}), verbose

    @classmethod
    def open(cls, path: PathLike, spark: "SparkSession | None" = None, **options: Any) -> "Archive":
        """An archive that exists. `Archive(path)` also stands for one that `annotate` will make."""
        archive = cls(path, spark, **options)
        archive._manifest()
        return archive

    def annotate(
        self,
        input: PathLike | None = None,
        labels: PathLike | None = None,
        *,
        concepts: Sequence[str] | None = None,
        views: Sequence[str] | None = None,
        method: str | None = None,
        minus_one: "MinusOne | None" = None,
        settings: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Take in features and labels, and rank every shot, doing only the work that is missing.

        Settings, such as {"graph.k": 20}, are kept for later runs. The result is `status()`, with
        the run's `notices` and the stages that it `reused`.
        """
        named = {"concepts": concepts, "views": views, "method": method}
        return self._update(input, labels, _changes(settings, named), minus_one)

    def add(
        self,
        input: PathLike,
        *,
        replace: bool = False,
        views: Sequence[str] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Add shots, mend the graph around them, and rank again if there are labels.

        An id that comes back with other features is refused, unless `replace`.
        """
        return self._update(input, None, _changes(settings, {"views": views}), replacing=replace)

    def remove(
        self, names: Sequence[str] | str, *, settings: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Remove the shots with these ids, or from these sources or folders."""
        self._manifest()
        removing = (names,) if isinstance(names, str) else tuple(names)
        return self._update(None, None, _changes(settings, {}), removing=removing)

    def score(
        self,
        input: PathLike,
        out: PathLike | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
    ) -> "pa.Table | int":
        """The `scores` that other shots would get here. The archive stays as it is.

        With `out` they are written to that file, and their number is returned.
        """
        import pyarrow as pa

        from klnp_spark.formats.writers import write_table
        from klnp_spark.spark.sources import Source
        from klnp_spark.spark.trials import score_new

        source = Source(self._locate(input))
        with self._trial(settings) as job:
            schema, batches = score_new(job, source)
            if out is None:
                return pa.Table.from_batches(batches, schema)
            return write_table(batches, schema, _local_file(out), None)

    def status(self) -> dict[str, Any]:
        """What the archive holds, as JSON values."""
        return self._read(lambda manifest: describe(self._root, manifest))

    def table(self, name: str, top: int | None = 2000) -> "pa.Table":
        """A whole table in memory: scores, ranking, graph, labels, features or shots.

        `top` is how many shots of each concept `ranking` lists, and None means all.
        """
        import pyarrow as pa

        from klnp_spark.tables import Tables

        def read(manifest: Manifest) -> "pa.Table":
            schema, batches = Tables(self._root, manifest, top).stream(name)
            return pa.Table.from_batches(batches, schema)

        return self._read(read)

    def export(
        self, table: str, out: PathLike, format: str | None = None, top: int | None = 2000
    ) -> int:
        """Stream a table to a local Parquet, CSV or TSV file, and return its number of rows."""
        from klnp_spark.formats.writers import write_table
        from klnp_spark.tables import Tables

        def write(manifest: Manifest) -> int:
            schema, batches = Tables(self._root, manifest, top).stream(table)
            return write_table(batches, schema, _local_file(out), format)

        return self._read(write)

    def evaluate(
        self,
        truth: PathLike,
        cutoff: int | None = 2000,
        denominator: str = "capped",
        judged_only: bool = False,
        depths: Sequence[int] = (10, 100),
        minus_one: "MinusOne | None" = None,
    ) -> "Evaluation":
        """Average precision over the unlabelled shots, against a table of labels or tags.

        A shot that the truth leaves out counts as not relevant, or with `judged_only` is skipped.
        """
        from klnp_spark.evaluation import evaluate
        from klnp_spark.tables import Tables

        known = self._read_truth(truth, minus_one)
        arguments = known, str(truth), cutoff, denominator, judged_only, depths, known.pooled
        return self._read(
            lambda manifest: evaluate(Tables(self._root, manifest).columns, *arguments)
        )

    def evaluate_run(
        self,
        run: PathLike,
        truth: PathLike,
        cutoff: int | None = 2000,
        denominator: str = "capped",
        judged_only: bool = False,
        depths: Sequence[int] = (10, 100),
        labels: PathLike | None = None,
        minus_one: "MinusOne | None" = None,
    ) -> "Evaluation":
        """The same for a run file, made from `labels`. The archive itself is not read."""
        from klnp_spark.evaluation import evaluate_run
        from klnp_spark.formats.runs import read_run

        known, location = self._read_labels(truth, minus_one), self._locate(run)
        used = None if labels is None else self._read_labels(labels, minus_one)
        try:
            with ExitStack() as opened:
                files = [(str(f), opened.enter_context(f.open())) for f, _ in user_files(location)]
                table = read_run(files, str(run))
        except OSError as error:
            raise InputError(f"{location} cannot be read: {error.strerror}.") from None
        options = cutoff, denominator, judged_only, depths, known.pooled, used
        return evaluate_run(table, str(run), known, str(truth), *options)

    def compare(
        self,
        truth: PathLike,
        methods: Sequence[str] = ("auto", "klnp", "lnp", "grf", "consistency"),
        cutoff: int | None = 2000,
        denominator: str = "capped",
        judged_only: bool = False,
        minus_one: "MinusOne | None" = None,
        *,
        settings: Mapping[str, Any] | None = None,
    ) -> "Comparison":
        """Each method's AP on each view and on their fusion. The archive stays as it is."""
        from klnp_spark.evaluation import FUSION, Comparison, evaluate
        from klnp_spark.spark.trials import compare

        for method in methods:
            _changes(None, {"method": method})
        arguments = self._read_truth(truth, minus_one), str(truth), cutoff, denominator, judged_only
        with self._trial(settings) as job:
            return Comparison(
                {
                    (method, view or FUSION): evaluate(tables.columns, *arguments)
                    for method, view, tables in compare(job, methods)
                }
            )

    def _read_truth(self, truth: PathLike, minus_one: "MinusOne | None") -> "LabelTable":
        from klnp_spark.formats.labels import check_not_features

        views, known = (
            self._manifest().stages["shots"].info["views"],
            self._read_labels(truth, minus_one),
        )
        check_not_features(known.concepts, views, str(truth))
        return known

    def _update(
        self,
        input: PathLike | None,
        labels: PathLike | None,
        changes: dict[str, Any],
        minus_one: "MinusOne | None" = None,
        **edit: Any,
    ) -> dict[str, Any]:
        from klnp_spark.labels import LabelTable
        from klnp_spark.spark import pipeline
        from klnp_spark.spark.sorting import Edit
        from klnp_spark.spark.sources import Source

        source = None if input is None else Source(self._locate(input))
        given = (
            LabelTable.empty() if labels is None else self._read_labels(labels, minus_one, source)
        )
        with self._job(changes) as job:
            for notice in given.notices:
                job.progress.notice(notice)
            manifest = pipeline.annotate(job, source, given, str(labels), Edit(**edit))
        run = {"notices": job.progress.notices, "reused": job.reused}
        return describe(self._root, manifest) | run

    @contextmanager
    def _job(self, changes: dict[str, Any]) -> Iterator["Job"]:
        from klnp_spark.settings import Settings
        from klnp_spark.spark.job import Job
        from klnp_spark.store.writer import writing

        with writing(self._root) as writer:
            settings = Settings().updated(writer.manifest.settings).updated(changes)
            yield Job(self._session, writer, settings, Progress(self._verbose))

    @contextmanager
    def _trial(self, settings: Mapping[str, Any] | None) -> Iterator["Job"]:
        """A job whose stages are all deleted afterwards."""
        self._manifest()
        with self._job(_changes(settings, {})) as job:
            yield job
            job.writer.drop_own()

    def _session(self) -> "SparkSession":
        from klnp_spark.spark.session import start_spark

        return self._spark or start_spark(*self._start)

    def _locate(self, path: PathLike) -> Location:
        try:
            return locate(path, self._session)
        except OSError as error:
            raise InputError(f"{path} cannot be reached: {error.strerror}") from None

    @cached_property
    def _root(self) -> Location:
        return self._locate(self.path)

    def _read_labels(
        self, path: PathLike, minus_one: "MinusOne | None", source: "Source | None" = None
    ) -> "LabelTable":
        from klnp_spark.formats.labels import load_labels

        def numbering() -> Any:
            manifest = read_manifest(self._root)
            held = manifest.stages["shots"].info.get("numbering", {}) if manifest else {}
            return source.numbering(held) if source else held

        if minus_one not in (None, "no", "unknown"):
            raise InputError(f"−1 can mean no or unknown, not {minus_one!r}.")
        return load_labels(self._locate(path), minus_one, numbering)

    def _manifest(self) -> Manifest:
        try:
            manifest = read_manifest(self._root)
        except OSError as error:
            raise ArchiveError(f"{self._root} cannot be read: {error.strerror}.") from None
        if manifest is None:
            raise ArchiveError(
                f"There is no finished archive at {self._root}. Make one with `klnp annotate`."
            )
        return manifest

    def _read(self, read: Callable[[Manifest], Result]) -> Result:
        """Read one state. If a writer replaces that state meanwhile, read again."""
        while True:
            manifest = self._manifest()
            try:
                return read(manifest)
            except ArchiveError:
                if self._manifest().version == manifest.version:
                    raise


def _changes(settings: Mapping[str, Any] | None, named: dict[str, Any]) -> dict[str, Any]:
    """The settings that a call changes. A mistake is refused before anything is read or made."""
    from klnp_spark.settings import Settings

    changes = {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
    Settings().updated(changes)
    return changes


def _local_file(out: PathLike) -> Path:
    if "://" in os.fspath(out):
        raise InputError(f"{out}: exports go to a local file. Copy it to the URI afterwards.")
    return Path(out)
