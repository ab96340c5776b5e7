"""The methods that measure rankings against the truth."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from klnp_spark.archive.base import Base, PathLike, changes_of
from klnp_spark.errors import InputError
from klnp_spark.frames import Table, takes_frames
from klnp_spark.store.files import user_files

if TYPE_CHECKING:
    from klnp_spark.evaluation import Comparison, Evaluation
    from klnp_spark.formats.label_values import MinusOne
    from klnp_spark.labels import LabelTable


class Measuring(Base):
    @takes_frames
    def evaluate(
        self,
        truth: Table,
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

    @takes_frames
    def evaluate_run(
        self,
        run: Table,
        truth: Table,
        cutoff: int | None = 2000,
        denominator: str = "capped",
        judged_only: bool = False,
        depths: Sequence[int] = (10, 100),
        labels: Table | None = None,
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

    @takes_frames
    def compare(
        self,
        truth: Table,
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
            changes_of(None, {"method": method})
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

        manifest = self._manifest()
        if "catalogue" in manifest.stages:
            from klnp_spark.footage.label_spans import resolve
            from klnp_spark.labels import LabelTable
            from klnp_spark.store.catalogue import Catalogue, files_by_source

            given, catalogue = (
                self._read_footage_labels(truth, minus_one),
                Catalogue(self._root, manifest),
            )
            if not isinstance(given, LabelTable):
                given = given.labels(files_by_source(catalogue.files))
            return resolve(given, catalogue, str(truth), strict=False)[0]
        known = self._read_labels(truth, minus_one)
        check_not_features(known.concepts, manifest.stages["shots"].info["views"], str(truth))
        return known
