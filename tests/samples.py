"""Small inputs for the tests, and ways to read results back as arrays."""

import hashlib
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

ROOT = Path(__file__).parent.parent
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # for one that lives a few seconds


def names(count):
    return [f"s{row:06}" for row in range(count)]


def blobs(count, width=8, classes=3, seed=0):
    """Overlapping clusters, so that the graph is connected, and each row's cluster."""
    rng = np.random.default_rng(seed)
    cluster = np.arange(count) % classes
    centres = rng.normal(size=(classes, width)) * 3 / np.sqrt(width)
    return centres[cluster] + rng.normal(size=(count, width)), cluster


def repeats(count, stories, noise, seed=0):
    """Shots that each show one of some stories again, and three concepts that follow the story."""
    rng = np.random.default_rng(seed)
    points, story = rng.normal(size=(stories, 10)), rng.integers(0, stories, count)
    truth = points[:, :3] + 2 * rng.normal(size=(stories, 3)) > 1.5
    return points[story] + noise * rng.normal(size=(count, 10)), truth[story].astype(int)


def hide(cluster, shown):
    """One concept a cluster, known for the first `shown` rows and −1 for the rest."""
    labels = (cluster[:, None] == np.arange(cluster.max() + 1)).astype(int)
    labels[shown:] = -1
    return labels


def write_features(path, ids=None, **views):
    ids = names(len(next(iter(views.values())))) if ids is None else ids
    pd.DataFrame({"id": ids} | {name: list(view) for name, view in views.items()}).to_parquet(path)
    return path


def write_labels(path, labels, ids=None):
    row, column = np.nonzero(labels >= 0)
    table = {
        "id": np.array(ids or names(len(labels)))[row],
        "concept": [f"c{at:03}" for at in column],
        "label": labels[row, column],
    }
    pd.DataFrame(table).to_parquet(path)
    return path


def scores_of(archive, column="score"):
    """(shots, concepts), both in order."""
    table = archive.table("scores").to_pandas()
    return table.pivot(index="id", columns="concept", values=column).to_numpy()


def graph_of(archive, view="v"):
    ids = pd.Index(archive.table("shots")["id"].to_pylist())
    edges = archive.table("graph").to_pandas().query("view == @view")
    matrix = np.zeros((len(ids), len(ids)))
    matrix[ids.get_indexer(edges["id"]), ids.get_indexer(edges["neighbour"])] = edges["weight"]
    return matrix


def hadoop_uri(spark, folder):
    """Mount a folder on Hadoop's viewfs, so that it can be reached only through the JVM."""
    table = f"mount{uuid.uuid4().hex}"
    spark.conf.set(f"fs.viewfs.mounttable.{table}.link./data", folder.as_uri())
    return f"viewfs://{table}/data"


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def klnp(*arguments, check=True, **options):
    command = [sys.executable, "-m", "klnp_spark", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def running():
    return {p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"}


def eventually(holds):
    deadline = time.monotonic() + 180
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.2)
    return holds()
