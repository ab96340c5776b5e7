"""A ranking and labels as the labels.json of a FiftyOne dataset."""

import posixpath
from typing import Any

import pyarrow as pa

from klnp_spark.errors import InputError


def dataset(ranking: pa.Table, labels: pa.Table) -> dict[str, Any]:
    """Pictures give a FiftyOneImageClassificationDataset, and shots of videos a
    FiftyOneTemporalDetectionDataset. Each entry's `answer` is yes, no or unknown.

    Both tables have `id`, `concept`, `source`, `start_s` and `end_s`, which is null for a picture.
    `ranking` also has `rank` and `score`, and `labels` has `label`.
    """
    rows = [*labels.to_pylist(), *ranking.to_pylist()]
    entries: dict[str, list[dict[str, Any]]] = {}
    sources: dict[str, str] = {}
    for row in rows:
        source = row["source"] or row["id"]
        key = posixpath.splitext(source)[0]
        if (other := sources.setdefault(key, source)) != source:
            raise InputError(
                f"FiftyOne ignores extensions, so it cannot tell {other!r} from {source!r}. "
                "Rename one of them."
            )
        entries.setdefault(key, []).append(_entry(row))
    return {"classes": sorted({row["concept"] for row in rows}), "labels": entries}


def _entry(row: dict[str, Any]) -> dict[str, Any]:
    if "label" in row:
        confidence, attributes = float(row["label"]), {"answer": "yes" if row["label"] else "no"}
    else:
        confidence, attributes = row["score"], {"answer": "unknown", "rank": row["rank"]}
    entry = {
        "label": row["concept"],
        "confidence": confidence,
        "attributes": {"shot": row["id"]} | attributes,
    }
    return entry | ({"timestamps": [row["start_s"], row["end_s"]]} if row["end_s"] else {})
