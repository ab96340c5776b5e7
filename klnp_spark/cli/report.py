"""Results as people read them, on standard output."""

import json
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

_SHOWN = 3  # top shots of each concept
_FAULTS = 20


def as_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2))


def run(result: dict[str, Any]) -> None:
    """The end of a run: the best shots of each concept, and where the time went."""
    _holdings(result)
    seconds = result["seconds"]
    spent = ", ".join(f"{stage} {time:.1f}" for stage, time in seconds.items())
    _say(f"Took {sum(seconds.values()):.1f} s: {spent}." if seconds else "Already up to date.")
    if seconds and result["reused"]:
        _say(f"Reused: {', '.join(result['reused'])}.")


def status(result: dict[str, Any]) -> None:
    _holdings(result)
    _choices(result)
    _say("Settings:")
    for name, value in result["settings"].items():
        listed = isinstance(value, list) and (",".join(value) or "all")
        _say(f"  {name} = {listed or ('auto' if value is None else value)}")
    if result["damaged"]:
        _say(f"Damaged: {', '.join(result['damaged'])}. `klnp annotate` computes them again.")


def _choices(result: dict[str, Any]) -> None:
    for view, found in (result["tuned"] or {}).items():
        _say(
            f"Tuned for {view}: k {found['k']}, γ times {found['narrowing']:g}, "
            f"ridge {found['ridge']:g}, α {found['alpha']:g}."
        )
    if not (chosen := result["chosen"]):
        return
    parts = [
        (
            f"{walk['weight']:.0%}",
            f"{'symmetric' if walk['symmetric'] else 'directed'} graph, α = {walk['alpha']:g}",
            walk["view"],
        )
        for walk in chosen["walks"]
    ]
    if chosen["prior_weight"]:
        parts.append((f"{chosen['prior_weight']:.0%}", "the prior alone", ""))
    _table([">weight", "scores come from", "view"], parts)
    experts = [
        (f"{e['weight']:.0%}", e["kind"], "; ".join(f"{v} ({s})" for v, s in e["scaling"].items()))
        for e in chosen["prior"]
    ]
    if experts:
        _table([">weight", "the prior's regressions", "view (scaling)"], experts)


def _holdings(result: dict[str, Any]) -> None:
    _say(f"{result['archive']}: {result['shots']:,} shots, {result['labels']:,} labels")
    if result["files"]:
        _files(result)
    views = [
        (
            name,
            f"{view['dimensions']:,}",
            f"{result['shots'] - view['nodes']:,}",
            "standard" if view["standardised"] else "none",
            str(view["blocks"]),
            f"approximate, recall {view['recall']:.3f}" if view["probes"] else "exact",
        )
        for name, view in result["views"].items()
    ]
    _table(["view", ">dimensions", ">copies", "scaling", ">blocks", "search"], views)
    for name, view in result["views"].items():
        if model := view["model"]:
            _say(f"The view {name} is {model['name']}, at revision {model['revision'][:12]}.")
    validated = any(concept.get("validated_ap") for concept in result["concepts"].values())
    concepts = [
        (
            name,
            f"{concept['positives']:,}",
            f"{concept['negatives']:,}",
            *["" if (ap := concept.get("validated_ap")) is None else f"{ap:.3f}"] * validated,
            ", ".join(f"{shot['id']} ({shot['score']:.2f})" for shot in concept["top"][:_SHOWN])
            or ("every shot is labelled" if "unreached" in concept else "no positives: not ranked"),
        )
        for name, concept in result["concepts"].items()
    ]
    if concepts:
        _table(
            ["concept", ">yes", ">no", *[">validated AP"] * validated, "top unlabelled shots"],
            concepts,
        )
    if result["new_labels"]:
        _say("Labels have changed since these scores were made. `klnp annotate` takes them in.")


def _files(result: dict[str, Any]) -> None:
    counts, faults = result["files"], result["faults"][:_FAULTS]
    if result["detected_shots"] != result["shots"]:
        _say(f"They come from {result['detected_shots']:,} whole shots, as long ones are split.")
    listed = (
        f"{count:,} {status}" for status, count in counts.items() if count or status != "skipped"
    )
    _say(f"Files: {', '.join(listed)}{' as not footage' * bool(counts['skipped'])}.")
    if faults:
        _table(["file", "status", "reason"], (fault.values() for fault in faults))
        more = counts["partial"] + counts["failed"] > len(faults)
        _say(
            f"{'The table `files` has the rest. ' * more}`klnp annotate --retry` tries them again."
        )


def _console() -> Console:
    # Users' names are never markup, and a pipe is not wrapped at 80 columns.
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 400
    return console


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _say(text: str) -> None:
    _console().print(_printable(text), soft_wrap=True)


def _table(headers: list[str], rows: Iterable[Iterable[str]]) -> None:
    """A header that starts with > is aligned to the right."""
    columns = (
        Column(name.lstrip(">"), justify="right" if name[0] == ">" else "left", overflow="fold")
        for name in headers
    )
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(_printable, row))
    _console().print(table)
