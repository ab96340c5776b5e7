"""A batch to be labelled elsewhere. A large archive is scored on the executors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from klnp_spark.errors import did_you_mean
from klnp_spark.feedback.library import POOL, Library
from klnp_spark.feedback.opening import open_session
from klnp_spark.feedback.shots import Reading, Scan, scan_here
from klnp_spark.formats.writers import TABLE_FORMATS, output_format, write_table
from klnp_spark.progress import Progress
from klnp_spark.store.files import LocalLocation, Location
from klnp_spark.store.manifest import Manifest
from klnp_spark.store.messages import Message, Rows
from klnp_spark.store.stage import Stage

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from klnp_spark.spark.blocks import Blocks
    from klnp_spark.spark.task import Inbox, Output

DRIVER_BYTES = 2**31  # of local features, which the driver scores while Spark would be starting


def suggest(
    root: Location,
    manifest: Manifest,
    spark: Callable[[], SparkSession],
    progress: Progress,
    concept: str,
    strategy: str,
    count: int,
    out: Path | None,
) -> pa.Table:
    """A table of labels whose `label` column is still to be filled in."""
    if out:
        output_format(out, formats=TABLE_FORMATS)
    shots = manifest.stages["shots"]
    near = isinstance(root, LocalLocation) and sum(shots.files.values()) <= DRIVER_BYTES
    large = shots.info["count"] > POOL and not near
    library = Library(root, manifest, scan=on_executors(spark, progress) if large else scan_here)
    with progress.stage("suggest"):
        session = open_session(library, (), strategy, concept)
        ids = session.suggest(count)
    if not any(session.labels.values()):
        basis = "its name" if session.name else "the variety of the archive"
        progress.notice(
            f"No shot is labelled positive for {session.concept!r}, so the batch goes by {basis}."
            + did_you_mean(concept, set(library.ledger.counts()) - {session.concept})
        )
    if len(ids) < count:
        among = "" if library.whole else f", among the {POOL:,} that a batch is chosen from"
        progress.notice(f"Only {len(ids):,} distinct shots are left to label{among}.")
    batch = library.catalogue.shots(ids)
    columns = {
        "id": batch["id"],
        "concept": pa.array([session.concept] * len(ids), pa.string()),
        "label": pa.nulls(len(ids), pa.int8()),
    }
    places = ("path", "start_s", "end_s") if library.catalogue.stage else ()
    table = pa.table(columns | {name: batch[name] for name in places})
    if out:
        write_table(table.to_batches(), table.schema, out)
    return table


def on_executors(spark: Callable[[], SparkSession], progress: Progress) -> Scan:
    @cache
    def start() -> Blocks:
        from klnp_spark.spark.blocks import Blocks

        return Blocks(spark(), progress)

    def scan(stage: Stage, kinds: list[str], reading: Reading) -> Iterator[Rows]:
        stage.check()
        with (blocks := start()).scope():
            work = blocks.step(blocks.read(stage, *kinds), _apply, reading=blocks.share(reading))
            found = blocks.fetch(work)
        return (found[block] for block in sorted(found))

    return scan


def _apply(inbox: Inbox, reading: Reading) -> Output:
    yield Message(inbox.block, "found", reading(inbox.block, inbox.gather()))
