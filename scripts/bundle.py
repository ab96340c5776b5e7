"""Pack what spark-submit ships to a cluster, from the environment that runs this script.

    python scripts/bundle.py FOLDER [EXTRA...]

FOLDER/klnp_spark.zip is the package, for --py-files. FOLDER/libraries.tar is all that it depends
on except PySpark, for --archives. The executors need the same Python version and platform.
"""

import sys
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import klnp_spark


def dependencies(name: str, extras: list[str], found: dict[str, metadata.Distribution]) -> None:
    for need in map(Requirement, metadata.requires(name) or []):
        applies = not need.marker or any(need.marker.evaluate({"extra": e}) for e in ["", *extras])
        if applies and need.name != "pyspark":
            distribution = metadata.distribution(need.name)
            found[distribution.name] = distribution
            dependencies(need.name, list(need.extras), found)


def main(folder: Path, extras: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    package = Path(klnp_spark.__file__).parent
    with zipfile.ZipFile(folder / "klnp_spark.zip", "w", zipfile.ZIP_DEFLATED) as code:
        for source in sorted(package.rglob("*.py")):
            code.write(source, source.relative_to(package.parent))
    found: dict[str, metadata.Distribution] = {}
    dependencies("klnp-spark", extras, found)
    with tarfile.open(folder / "libraries.tar", "w", dereference=True) as libraries:
        for distribution in found.values():
            for file in distribution.files or []:
                if not {"..", "tests"} & set(file.parts) and Path(file.locate()).is_file():
                    libraries.add(file.locate(), str(file))
    print(f"Wrote {folder / 'klnp_spark.zip'} and {folder / 'libraries.tar'}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
