"""How long labelling keeps its user waiting: in the page, in `klnp suggest` and in a session.

python benchmarks/labelling_speed.py ARCHIVE...

It labels a copy of each archive at random, as the time does not depend on the answers. Rounds are
for a new concept and for the archive's first, if it has one. `estimator.py` makes odd archives.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import KLNP, measure, verdict
from playwright.sync_api import sync_playwright
from shapes import timed
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from klnp_spark import Archive
from klnp_spark.feedback import svm
from klnp_spark.feedback.library import POOL

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from served import CHROMIUM, Server, fetch

ROUNDS = 20


def until_usable(folder: Path) -> Server:
    """From starting the command to a batch on the screen, in a browser that is already open."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.wait_for_timeout(1500)
        start = time.perf_counter()
        server = Server(folder)
        page.goto(server.url)
        page.wait_for_function("() => document.getElementById('holdings').textContent")
        print(f"The list of concepts, s: {time.perf_counter() - start:.2f}")
        page.goto(f"{server.url}#concept=first")
        page.wait_for_function("() => document.querySelector('.card')")
        verdict("The first batch, s", time.perf_counter() - start, 3, at_most=True)
        return server


def rounds(server: Server, concept: str, rng: np.random.Generator) -> list[float]:
    """After five single clicks: from sending the other labels to having the next batch."""
    seconds, batch = [], fetch(server.port, "POST", "/api/batch", [], concept=concept)[2]
    for _ in range(ROUNDS):
        marks = [{"id": shot["id"], "label": bool(rng.random() < 0.4)} for shot in batch["shots"]]
        for mark in marks[:5]:
            fetch(server.port, "POST", "/api/marks", [mark], concept=concept)
        start = time.perf_counter()
        fetch(server.port, "POST", "/api/marks", marks[5:], concept=concept)
        batch = fetch(server.port, "POST", "/api/batch", [], concept=concept)[2]
        seconds.append(time.perf_counter() - start)
        time.sleep(0.2 * batch["searching"])  # so that searches end, and new pools are taken up
    return seconds


def beside_scikit_learn(archive: Archive, rng: np.random.Generator) -> None:
    """A round of `svm` with 100 labels and the same by GridSearchCV, on one core."""
    session = archive.feedback(strategy="svm")
    pool = session.standing().pool
    rows = rng.choice(len(pool.ids), 100, replace=False)
    labels = rng.random(len(rows)) < 0.4
    for part in np.s_[:80], np.s_[80:]:
        session.mark({pool.ids[row]: y for row, y in zip(rows[part], labels[part], strict=True)})
        ours = timed(session.suggest)[1]
    points = np.hstack(session.standing().field.placed) / np.sqrt(len(pool.points))
    search = GridSearchCV(SVC(C=svm.COST), {"gamma": svm.GAMMAS}, scoring="roc_auc", cv=svm.FOLDS)
    with threadpool_limits(1):
        theirs = timed(lambda: search.fit(points[rows], labels).decision_function(points))[1]
    print(f"A round of `svm`: {1000 * ours:.0f} ms, and scikit-learn {1000 * theirs:.0f} ms")
    verdict("  times faster", theirs / ours, 2)


def main(source: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "archive")
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("stages"))
        (folder / "stages").symlink_to(source.resolve() / "stages")
        status, rng = Archive(folder).status(), np.random.default_rng(0)
        concepts = ["new", *list(status["concepts"])[:1]]
        print(f"\n{source}: {status['shots']:,} shots, {status['labels']:,} labels")
        print(f"`klnp suggest`, s: {measure(*KLNP, 'suggest', folder, concepts[-1]).seconds:.1f}")
        server = until_usable(folder)
        try:
            waits = [seconds for concept in concepts for seconds in rounds(server, concept, rng)]
        finally:
            server.kill()
        print(f"A round at the median, ms: {1000 * np.median(waits):.0f}")
        slow, target = 1000 * np.quantile(waits, 0.95), 100 if status["shots"] <= 5000 else 500
        verdict("A round at the 95th percentile, ms", slow, target, at_most=True)
        if status["shots"] <= POOL:  # so that both rank every shot
            beside_scikit_learn(Archive(folder), rng)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        main(Path(path))
