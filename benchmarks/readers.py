"""Each reader at a usual size and ten times that, and real files against SciPy and scikit-learn.

python benchmarks/readers.py [--rows 4000] [FOLDER_OF_ARFF_OR_LIBSVM_FILES...]
"""

import argparse
import io
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measure import verdict
from scipy.io.arff import loadarff
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from klnp_spark.formats.feature_files import parse_lines, read_pieces
from klnp_spark.formats.features import read_features
from klnp_spark.formats.labels import load_labels
from klnp_spark.formats.lines import chunks
from klnp_spark.spark.sources import Source
from klnp_spark.store.files import LocalLocation

WIDTH, CONCEPTS, BATCH_ROWS = 60, 20, 8192


def read(path: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Labels and features as the driver and the tasks read them, in this one process."""
    labels = load_labels(LocalLocation(path))
    [(shape, [file])] = Source(LocalLocation(path)).survey(labels.concepts).groups
    with file.open() as stream:
        if pieces := shape.pieces[file.uri]:
            needed = shape.columns.needed
            tables = read_pieces(stream, "", shape.kind, shape.layout, pieces, needed, BATCH_ROWS)
        else:
            tables = (
                table
                for _, _, lines in chunks(stream)
                for table in parse_lines(shape.layout, lines, "", BATCH_ROWS)
            )
        views = [read_features(table, shape.columns, "")[1] for table in tables]
    by_row = labels.matrix[np.argsort(labels.ids.cast("int64").to_numpy())]
    points = np.vstack([matrix for view in views for matrix in view.values()])
    return points, dict(zip(labels.concepts, by_row.T, strict=True))


def write(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    x, y = rng.random((rows, WIDTH)).round(6), (rng.random((rows, CONCEPTS)) < 0.1).astype(int)
    labels = pd.DataFrame(y).add_prefix("c")
    table = pd.DataFrame(x).add_prefix("x").join(labels)
    vectors = labels.assign(id=range(rows), v=list(x))
    vectors.to_parquet(folder / "table.parquet")
    vectors.to_json(folder / "table.jsonl", orient="records", lines=True)
    text = table.to_csv(index=False)
    (folder / "table.csv").write_text(text)
    names = "".join(f"@attribute {name} numeric\n" for name in table)
    head, body = f"@relation 'r: -C -{CONCEPTS}'\n{names}@data\n", text.partition("\n")[2]
    (folder / "dense.arff").write_text(head + body)
    cells = (enumerate(line.split(",")) for line in body.splitlines())
    sparse = (",".join(f"{at} {cell}" for at, cell in row if cell != "0") for row in cells)
    (folder / "sparse.arff").write_text(head + "".join(f"{{{row}}}\n" for row in sparse))
    dump_svmlight_file(x, y, str(folder / "table.libsvm"), multilabel=True)
    np.savez(folder / "table.npz", x=x, y=y)
    table[: rows // 20].to_excel(folder / "twentieth.xlsx", index=False)


def growth(rows: int) -> None:
    seconds: dict[str, list[float]] = {}
    for count in rows, 10 * rows:
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch), count)
            for path in sorted(Path(scratch).iterdir()):
                if count == rows:
                    read(path)  # imports are no part of the growth
                start = time.process_time()
                read(path)
                seconds.setdefault(path.name, []).append(time.process_time() - start)
    for name, (small, large) in seconds.items():
        verdict(f"{name}: {small:.2f} and {large:.2f} CPU s, ratio", large / small, 13, True)


def check(path: Path) -> None:
    points, labels = read(path)
    if path.suffix != ".arff":
        x, tags = load_svmlight_file(str(path), multilabel=True)
        expected = x.toarray(), {name: [float(name) in row for row in tags] for name in labels}
    else:
        table = pd.DataFrame(loadarff(densified(path))[0]).astype(float)
        expected = table.drop(columns=list(labels)).to_numpy(), table
    same = np.array_equal(points, expected[0]) and all(
        np.array_equal(column, expected[1][name]) for name, column in labels.items()
    )
    print(f"{path.name}: {points.shape}, {len(labels)} concepts, {'same' if same else 'DIFFERENT'}")


def densified(path: Path) -> io.StringIO:
    """SciPy reads only dense rows."""
    lines = path.read_text().splitlines()
    width = sum(line.lower().startswith("@attribute") for line in lines)
    for at, line in enumerate(lines):
        if line.startswith("{"):
            cells = dict(cell.split() for cell in line.strip("{}").split(","))
            lines[at] = ",".join(cells.get(str(index), "0") for index in range(width))
    return io.StringIO("\n".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--rows", type=int, default=4000)
    options = parser.parse_args()
    for folder in options.folders:
        for path in sorted(folder.iterdir()):
            if path.suffix != ".xml":
                check(path)
    if options.rows:
        growth(options.rows)
