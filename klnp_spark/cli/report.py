"""Results as people read them, on standard output."""

from typing import Any

from klnp_spark.cli.printing import listed, say, table

_SHOWN = 3  # top shots of each concept
_FAULTS = 20


def run(result: dict[str, Any]) -> None:
    """The end of a run: the best shots of each concept, and where the time went."""
    _holdings(result, everything=False)
    seconds = result["seconds"]
    spent = ", ".join(f"{stage} {time:.1f}" for stage, time in seconds.items())
    say(f"Took {sum(seconds.values()):.1f} s: {spent}." if seconds else "Already up to date.")
    if seconds and result["reused"]:
        say(f"Reused: {', '.join(result['reused'])}.")


def status(result: dict[str, Any], everything: bool = False) -> None:
    _holdings(result, everything)
    _choices(result)
    say("Settings:")
    for name, value in result["settings"].items():
        say(f"  {name} = {_as_typed(value)}")
    if result["damaged"]:
        say(f"Damaged: {', '.join(result['damaged'])}. `klnp annotate` computes them again.")


def _as_typed(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(value) or "all"
    return {"None": "auto", "True": "true", "False": "false"}.get(repr(value), str(value))


def _choices(result: dict[str, Any]) -> None:
    for view, found in (result["tuned"] or {}).items():
        say(
            f"Tuned for {view}: k {found['k']}, γ times {found['narrowing']:g}, "
            f"ridge {found['ridge']:g}, α {found['alpha']:g}."
        )
    if not (chosen := result["chosen"]):
        return
    parts = [
        (
            f"{walk['weight']:.0%}",
            f"{'symmetric' if walk['symmetric'] else 'directed'} graph, α = {walk['alpha']:g}"
            + (", over the prior" if walk.get("guided") else ""),
            walk["view"],
        )
        for walk in chosen["walks"]
    ]
    if chosen["prior_weight"]:
        parts.append((f"{chosen['prior_weight']:.0%}", "the prior alone", ""))
    table([">weight", "scores come from", "view"], parts)
    experts = [
        (f"{e['weight']:.0%}", e["kind"], "; ".join(f"{v} ({s})" for v, s in e["scaling"].items()))
        for e in chosen["prior"]
    ]
    if experts:
        table([">weight", "the prior's regressions", "view (scaling)"], experts)


def _holdings(result: dict[str, Any], everything: bool) -> None:
    say(f"{result['archive']}: {result['shots']:,} shots, {result['labels']:,} labels")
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
    table(["view", ">dimensions", ">copies", "scaling", ">blocks", "search"], views)
    for name, view in result["views"].items():
        if model := view["model"]:
            say(f"The view {name} is {model['name']}, at revision {model['revision'][:12]}.")
    if result["concepts"]:
        _concepts(result["concepts"], everything)
    if result["new_labels"]:
        say("Labels have changed since these scores were made. `klnp annotate` takes them in.")


def _concepts(concepts: dict[str, Any], everything: bool) -> None:
    names, rest = listed(concepts, everything, "`klnp status --all`")
    validated = any(concept.get("validated_ap") for concept in concepts.values())
    rows = [
        (
            name,
            f"{concept['positives']:,}",
            f"{concept['negatives']:,}",
            *["" if (ap := concept.get("validated_ap")) is None else f"{ap:.3f}"] * validated,
            ", ".join(f"{shot['id']} ({shot['score']:.2f})" for shot in concept["top"][:_SHOWN])
            or ("every shot is labelled" if "unreached" in concept else "no positives: not ranked"),
        )
        for name, concept in zip(names, map(concepts.__getitem__, names), strict=True)
    ]
    table(["concept", ">yes", ">no", *[">validated AP"] * validated, "top unlabelled shots"], rows)
    say(rest)


def _files(result: dict[str, Any]) -> None:
    counts, faults = result["files"], result["faults"][:_FAULTS]
    if result["detected_shots"] != result["shots"]:
        say(f"They come from {result['detected_shots']:,} whole shots, as long ones are split.")
    kinds = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
    say(f"Files: {kinds}{' as not footage' * bool(counts['skipped'])}.")
    if faults:
        table(["file", "status", "reason"], (fault.values() for fault in faults))
        more = counts["partial"] + counts["failed"] > len(faults)
        say(f"{'The table `files` has the rest. ' * more}`klnp annotate --retry` tries them again.")
