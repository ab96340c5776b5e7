"""What an archive holds, from its manifest alone."""

from typing import Any

from klnp_spark.store.files import Location
from klnp_spark.store.manifest import FORMAT, Manifest


def describe(root: Location, manifest: Manifest) -> dict[str, Any]:
    info = {name: stage.info for name, stage in manifest.stages.items()}
    scores = info.get("scores", {"concepts": {}, "rounds": 0, "blocks": {}})
    views = {
        name: {
            "dimensions": info["shots"]["views"][name]["width"],
            "standardised": cells["standardised"],
            "nodes": sum(info["nodes"]["sizes"][name]),
            "edges": sum(info["weights"]["edges"][name]),
            "blocks": cells["blocks"],
            "propagation_blocks": scores["blocks"].get(name),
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
        "format": FORMAT,
        "shots": info["shots"]["count"],
        "labels": manifest.summary["labels"],
        "views": views,
        "concepts": concepts,
        "chosen": scores.get("chosen"),
        "tuned": info.get("tuning"),
        "rounds": scores["rounds"],
        "seconds": manifest.summary["seconds"],
        "settings": manifest.settings,
        "damaged": [name for name, stage in manifest.stages.items() if not stage.whole],
    }
