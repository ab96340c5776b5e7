"""`klnp add` on many small files, on one long video and on .npy, each beside its floor.

python benchmarks/inputs.py SCRATCH table|npy|parquet|csv...
python benchmarks/inputs.py SCRATCH images|clips|tape... --photos FOLDER --video FILE

The floor of a table is `table`: the same rows in one Parquet file. The floor of footage is the
same command on its features, plus the time that all cores take to do nothing but decode it.
"""

import argparse
import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import av
import data
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import KLNP, measure
from PIL import Image
from pyarrow import csv

from klnp_spark.media.views import KLNP_VIEWS

ROWS, WIDTH, FILES = 20_000, 128, 1000
CORES = os.process_cpu_count()


def vectors() -> pa.Table:
    return pa.table(
        {"id": data.ids(np.arange(ROWS)), "v": data.vectors(data.features(ROWS, WIDTH))}
    )


def scalars() -> pa.Table:
    columns = {f"x{at}": column for at, column in enumerate(data.features(ROWS, WIDTH).T)}
    return pa.table({"id": data.ids(np.arange(ROWS))} | columns)


def scatter(table: pa.Table, write: Callable, folder: Path, suffix: str) -> None:
    for at, batch in enumerate(table.to_batches(ROWS // FILES)):
        write(pa.table(batch), folder / f"{at:04}{suffix}")


def write_images(folder: Path, photos: Path) -> None:
    for at, photo in enumerate(sorted(photos.glob("*/*"))[:3000]):
        shutil.copy(photo, folder / f"{at:04}{photo.suffix}")


def write_clips(folder: Path, video: Path) -> None:
    """200 clips of two seconds, at 480 by 270."""
    with av.open(str(video)) as file:
        frames = [frame.reformat(480, 270) for frame in file.decode(video=0)]
    for at in range(200):
        with av.open(str(folder / f"{at:03}.mp4"), "w") as file:
            stream = file.add_stream("libx264", 25, {"preset": "superfast", "threads": "1"})
            stream.cctx.width, stream.cctx.height = 480, 270
            for number, frame in enumerate(islice(cycle(frames), 8 * at, 8 * at + 50)):
                frame.pts, frame.time_base = number, Fraction(1, 25)
                file.mux(stream.encode(frame))
            file.mux(stream.encode())


def write_tape(folder: Path, video: Path) -> None:
    """Copies of the video, end to end, for ten minutes."""
    with av.open(str(video)) as file, av.open(str(folder / "tape.mp4"), "w") as out:
        source = file.streams.video[0]
        stream = out.add_stream_from_template(source)
        for copy in range(round(600 / (source.duration * source.time_base))):
            file.seek(0)
            for packet in list(file.demux(source))[:-1]:
                packet.pts += copy * source.duration
                packet.dts += copy * source.duration
                packet.stream = stream
                out.mux(packet)


def bare_decode(path: Path) -> None:
    with av.open(str(path)) as file:
        file.streams.video[0].thread_count = 1
        for _ in file.decode(video=0):
            pass


def bare_seconds(folder: Path) -> float:
    """CPU seconds, shared perfectly among the cores."""
    start = time.process_time()
    with ThreadPoolExecutor(CORES) as pool:
        decode = (lambda path: Image.open(path).load()) if folder.name == "images" else bare_decode
        list(pool.map(decode, folder.iterdir()))
    return (time.process_time() - start) / CORES


def add(archive: Path, input: Path, *options: str) -> float:
    shutil.rmtree(archive, ignore_errors=True)
    return measure(*KLNP, "add", archive, input, *options).seconds


def main(scratch: Path, cases: list[str], photos: Path, video: Path) -> None:
    tables: dict[str, Callable[[Path], None]] = {
        "table": lambda out: pq.write_table(vectors(), out / "all.parquet"),
        "npy": lambda out: np.save(out / "all.npy", data.features(ROWS, WIDTH)),
        "parquet": lambda out: scatter(vectors(), pq.write_table, out, ".parquet"),
        "csv": lambda out: scatter(scalars(), csv.write_csv, out, ".csv"),
    }
    footage: dict[str, Callable[[Path], None]] = {
        "images": lambda out: write_images(out, photos),
        "clips": lambda out: write_clips(out, video),
        "tape": lambda out: write_tape(out, video),
    }
    archive, features = scratch / "archive", scratch / "features.parquet"
    for case in cases:
        if not (folder := scratch / case).exists():
            folder.mkdir(parents=True)
            (tables | footage)[case](folder)
        if case in tables:
            print(f"{case}: {add(archive, folder):.1f} s", flush=True)
            continue
        whole = add(archive, folder, "--views", ",".join(KLNP_VIEWS))
        measure(*KLNP, "export", archive, "features", "--out", features)
        rest, bare = add(archive, features), bare_seconds(folder)
        floor = f"{rest:.1f} s from features + {bare:.1f} s to decode"
        print(f"{case}: {whole:.1f} s, {whole / (rest + bare):.2f} times {floor}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("scratch", type=Path)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--photos", type=Path, help="a folder of folders of photos")
    parser.add_argument("--video", type=Path, help="an H.264 video of about a minute")
    main(**vars(parser.parse_args()))
