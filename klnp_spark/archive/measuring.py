"""The methods that measure rankings against the truth."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from klnp_spark.archive.base import Base, changes_of
from klnp_spark.archive.files import Files
from klnp_spark.frames import Table, takes_frames
from klnp_spark.terms import CUTOFF, METHODS

if TYPE_CHECKING:
    from klnp_spark.evaluation import Comparison, Evaluation
    from klnp_spark.formats.label_values import MinusOne


class Measuring(Base):
    @takes_frames
    def evaluate(
        self,
        truth: Table,
        cutoff: int | None = CUTOFF,
        denominator: str = "capped",
        judged_only: bool = False,
        depths: Sequence[int] = (10, 100),
        minus_one: MinusOne | None = None,
    ) -> Evaluation:
        """Average precision over the unlabelled shots, against a table of labels or tags.

        A shot that the truth leaves out counts as not relevant, or with `judged_only` is skipped.
        """
        from klnp_spark.evaluation import evaluate
        from klnp_spark.tables import Tables

        known = self._read_judged(truth, minus_one)
        arguments = known, str(truth), cutoff, denominator, judged_only, depths, known.pooled
        return self._read(
            lambda manifest: evaluate(Tables(self._root, manifest).columns, *arguments)
        )

    @staticmethod
    def evaluate_run(
        run: Table,
        truth: Table,
        cutoff: int | None = CUTOFF,
        denominator: str = "capped",
        judged_only: bool = False,
        depths: Sequence[int] = (10, 100),
        labels: Table | None = None,
        minus_one: MinusOne | None = None,
        **spark_options: Any,
    ) -> Evaluation:
        """The same for a run file, made from `labels`. It needs no archive.

        For files at a Hadoop URI, it takes `spark`, `master` and `spark_properties`.
        """
        options = cutoff, denominator, judged_only, depths
        return _evaluate_run(Files(**spark_options), run, truth, labels, minus_one, options)

    @takes_frames
    def compare(
        self,
        truth: Table,
        methods: Sequence[str] = METHODS,
        cutoff: int | None = CUTOFF,
        denominator: str = "capped",
        judged_only: bool = False,
        minus_one: MinusOne | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
    ) -> Comparison:
        """Each method's AP on each view and on their fusion. The archive stays as it is."""
        from klnp_spark.evaluation import FUSION, Comparison, evaluate
        from klnp_spark.settings import split_names
        from klnp_spark.spark.trials import compare

        methods = split_names(methods) or METHODS
        for method in methods:
            changes_of(None, {"method": method})
        known = self._read_judged(truth, minus_one)
        arguments = known, str(truth), cutoff, denominator, judged_only
        with self._trial(settings) as job:
            return Comparison(
                {
                    (method, view or FUSION): evaluate(tables.columns, *arguments)
                    for method, view, tables in compare(job, methods)
                }
            )


@takes_frames
def _evaluate_run(
    files: Files,
    run: Table,
    truth: Table,
    labels: Table | None,
    minus_one: MinusOne | None,
    options: tuple[int | None, str, bool, Sequence[int]],
) -> Evaluation:
    from klnp_spark.evaluation import evaluate_run
    from klnp_spark.formats.files import in_turn
    from klnp_spark.formats.runs import read_run

    known, location = files._load_labels(truth, minus_one), files._locate(run)
    used = None if labels is None else files._load_labels(labels, minus_one)
    table = read_run(in_turn(location), str(location))
    return evaluate_run(table, str(run), known, str(truth), *options, known.pooled, used)
