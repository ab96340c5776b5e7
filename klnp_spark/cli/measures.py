"""Evaluations and comparisons as people read them, on standard output."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from klnp_spark.cli.printing import in_order, listed, say, table

if TYPE_CHECKING:
    from klnp_spark.evaluation import Comparison, Evaluation
    from klnp_spark.evaluation.comparison import Gain

_NAMED = 20  # concepts in a sentence
_DIVISORS = {"capped": "min(relevant, cut-off), as TRECVID", "relevant": "relevant, as trec_eval"}


def evaluation(result: Evaluation, everything: bool = False) -> None:
    names, rest = listed(result.relevant, everything)
    columns = {"AP": result.ap} | ({"infAP": result.inferred_ap} if result.pooled else {})
    columns |= {f"P@{depth}": values for depth, values in result.precision.items()}
    rows = (
        [name, f"{result.relevant[name]:,}", *(f"{by[name]:.4f}" for by in columns.values())]
        for name in names
    )
    table(["concept", ">relevant", *_right(columns)], rows)
    say(rest)
    say(f"MAP {result.map:.4f} ({_method(result)})")
    if span := result.map_interval:
        low, high = span
        say(f"95% bootstrap interval over {len(result.ap):,} concepts: {low:.4f} to {high:.4f}")
    if result.pooled:
        say(f"Inferred MAP {result.inferred_map:.4f} ({result.pooled:,} pooled shots unjudged)")
    if means := result.mean_precision:
        say("Mean " + ", ".join(f"P@{depth} {value:.4f}" for depth, value in means.items()))
    if empty := [name for name, count in result.relevant.items() if not count]:
        say(f"Counted as 0, as trec_eval does, with nothing to find: {_some(empty)}.")
    if result.missed:
        say(
            f"The run does not list {result.missed:,} relevant shots, which count as missed. "
            "If it was made from labels that the truth also has, give them with --labels."
        )
    _notes(result.skipped, result)


def comparison(result: Comparison, everything: bool = False) -> None:
    """A table for each view and for the fusion, and then one of their MAPs."""
    names, rest = listed(result.concepts, everything)
    for view in result.views:
        aps = result.ap(view)
        rows = [
            [concept, *_marked({method: ap[concept] for method, ap in aps.items()}, aps)]
            for concept in names
        ]
        say(f"AP, {view}")
        table(["concept", *_right(aps)], [*rows, [], ["MAP", *_marked(result.map(view), aps)]])
    say(rest)
    say(f"MAP ({_method(result.first)}). * marks the best of a row.")
    rows = [[view, *_marked(result.map(view), result.methods)] for view in result.views]
    table(["view", *_right(result.methods)], rows)
    gains = [
        [view, result.best(view), method, *_gain(gain)]
        for view in result.views
        for method, gain in result.gains(view).items()
    ]
    if gains:
        say("Gain in MAP, with a paired bootstrap interval over the concepts")
        table(["view", "best", "over", ">gain", ">95% interval"], gains)
    _notes(result.skipped, result.first)


def _method(result: Evaluation) -> str:
    depth = f"top {result.cutoff:,}" if result.cutoff else "whole ranking of"
    return f"{depth} unlabelled shots; divided by {_DIVISORS[result.denominator]}"


def _notes(skipped: list[str], result: Evaluation) -> None:
    if skipped:
        say(f"Left out, as not ranked or with nothing left to find: {_some(skipped)}.")
    if result.unjudged and not result.judged_only:
        say(
            f"The truth leaves out up to {result.unjudged:,} shots, which count as not relevant. "
            "--judged-only skips them."
        )


def _some(concepts: list[str]) -> str:
    more = f" and {len(concepts) - _NAMED:,} more" * (len(concepts) > _NAMED)
    return ", ".join(in_order(concepts)[:_NAMED]) + more


def _right(names: Iterable[str]) -> list[str]:
    return [f">{name}" for name in names]


def _marked(values: Mapping[str, float], methods: Iterable[str]) -> list[str]:
    """A cell for each method. Values that print alike are marked alike."""
    shown = {method: f"{value:.4f}" for method, value in values.items()}
    best = f"{max(values.values()):.4f}"
    return [("*" if shown.get(m) == best else "") + shown.get(m, "-") for m in methods]


def _gain(gain: Gain) -> list[str]:
    return [
        "-" if gain.share is None else f"{gain.share:+.2%}",
        " to ".join(f"{end:+.1%}" for end in gain.interval) if gain.interval else "-",
    ]
