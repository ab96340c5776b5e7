"""GraphLearning's Laplace learning on a job's ten classes, with its own search and weights.

python benchmarks/laplace.py JOB_FOLDER SCORES.parquet
"""

import sys

import graphlearning
import pandas as pd
import pyarrow.parquet as pq


def main(folder: str, out: str) -> None:
    table = pq.read_table(f"{folder}/features")
    ids = pd.Index(table["id"].to_pandas())
    points = table[1].combine_chunks().flatten().to_numpy().reshape(len(ids), -1)
    labels = pd.read_parquet(f"{folder}/labels.parquet").pivot(index="id", columns="concept")
    classes = labels["label"].iloc[:, :10]
    model = graphlearning.ssl.laplace(graphlearning.weightmatrix.knn(points, 30))
    scores = model.fit(ids.get_indexer(classes.index), classes.to_numpy().argmax(axis=1))
    pd.DataFrame(scores, ids, list(classes.columns)).to_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
