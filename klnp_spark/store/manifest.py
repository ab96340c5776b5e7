"""The manifest: which stages, settings and labels make up the archive now.

It is written last, under a new number, so readers see the old state or the new one.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from klnp_spark.errors import ArchiveError
from klnp_spark.store.files import Location, read_bytes
from klnp_spark.store.stage import Stage

FORMAT = 2


@dataclass(frozen=True)
class Manifest:
    version: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    stages: dict[str, Stage] = field(default_factory=dict)
    label_entries: list[str] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)

    @property
    def format(self) -> int:
        """A release that knows only format 1 would delete the stages that hold footage."""
        return FORMAT if "catalogue" in self.stages else 1


def stage_record(stage: Stage) -> dict[str, Any]:
    return {"folder": stage.identity, "key": stage.key, "files": stage.files, "info": stage.info}


def stage_from(root: Location, record: dict[str, Any]) -> Stage:
    return Stage(root / "stages" / record["folder"], record["key"], record["files"], record["info"])


def manifest_numbers(root: Location) -> list[int]:
    names = (entry.name for entry in (root / "manifests").entries())
    return [int(name[:-5]) for name in names if re.fullmatch(r"\d{8}\.json", name)]


def manifest_file(root: Location, version: int) -> Location:
    return root / "manifests" / f"{version:08}.json"


def read_manifest(root: Location) -> Manifest | None:
    """The newest whole manifest, or None if none has been published."""
    numbers = manifest_numbers(root)
    for version in reversed(numbers):
        try:
            record = json.loads(read_bytes(manifest_file(root, version)))
        except FileNotFoundError:
            return read_manifest(root)  # a writer has just replaced it
        except ValueError:
            continue  # being written, or its writer died
        if record["format"] > FORMAT:
            raise ArchiveError(
                f"{root} has archive format {record['format']}, and this release reads up to "
                f"{FORMAT}. Upgrade klnp-spark."
            )
        stages = {name: stage_from(root, stage) for name, stage in record["stages"].items()}
        return Manifest(version, record["settings"], stages, record["labels"], record["summary"])
    if numbers and (root / "manifests" / "published").stat():
        raise ArchiveError(
            f"The archive is damaged: {manifest_file(root, numbers[-1])} is not valid JSON. "
            "Restore it from a backup, or delete the `manifests` folder and give --input again."
        )
    return None


def write_manifest(root: Location, manifest: Manifest) -> None:
    record = {
        "format": manifest.format,
        "settings": manifest.settings,
        "stages": {name: stage_record(stage) for name, stage in manifest.stages.items()},
        "labels": manifest.label_entries,
        "summary": manifest.summary,
    }
    manifest_file(root, manifest.version).write(json.dumps(record, indent=1).encode())
    # From here on, finding no whole manifest means damage and not an unfinished first run.
    (root / "manifests" / "published").write(b"", replace=True)
