"""What an archive holds, from its manifest alone."""

from typing import Any

from klnp_spark.store.files import Location
from klnp_spark.store.label_files import has_news
from klnp_spark.store.manifest import Manifest


def describe(root: Location, manifest: Manifest) -> dict[str, Any]:
    info = {name: stage.info for name, stage in manifest.stages.items()}
    scores = info.get("scores", {"concepts": {}, "rounds": 0, "blocks": {}})
    footage = info.get("catalogue", {})
    views = {
        name: {
            "dimensions": info["shots"]["views"][name]["width"],
            "standardised": cells["standardised"],
            "nodes": sum(info["nodes"]["sizes"][name]),
            "edges": sum(info["weights"]["edges"][name]),
            "blocks": cells["blocks"],
            "propagation_blocks": scores["blocks"].get(name),
            "model": footage.get("models", {}).get(name),
            **info["neighbours"]["views"][name],
        }
        for name, cells in info["cells"]["views"].items()
    }
    concepts = {
        name: concept | {"top": [{"id": id_, "score": s} for s, id_ in concept.get("top", [])]}
        for name, concept in scores["concepts"].items()
    }
    return {
        "archive": str(root),
        "format": manifest.format,
        "shots": info["shots"]["count"],
        "detected_shots": footage.get("shots"),
        "files": footage.get("files"),
        "faults": footage.get("faults", []),
        **_labels(root, manifest),
        "views": views,
        "concepts": concepts,
        "chosen": scores.get("chosen"),
        "tuned": info.get("tuning"),
        "rounds": scores["rounds"],
        "seconds": manifest.summary["seconds"],
        "settings": manifest.settings,
        "damaged": [name for name, stage in manifest.stages.items() if not stage.whole],
    }


def _labels(root: Location, manifest: Manifest) -> dict[str, Any]:
    """The manifest's count is that of the last run."""
    if not has_news(root, manifest.label_entries):
        return {"labels": manifest.summary["labels"], "new_labels": False}
    from klnp_spark.footage.label_spans import in_use
    from klnp_spark.store.catalogue import Catalogue
    from klnp_spark.store.label_log import LabelLog

    labels = in_use(LabelLog(root).current(manifest), Catalogue(root, manifest))
    return {"labels": labels.count, "new_labels": True}
