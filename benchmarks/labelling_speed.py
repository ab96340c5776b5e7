"""How long the labelling page keeps its user waiting, in headless Chromium and over HTTP.

python benchmarks/labelling_speed.py ARCHIVE

It labels a copy of the archive at random, as the time does not depend on the answers.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import verdict
from playwright.sync_api import sync_playwright

from klnp_spark import Archive

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from served import CHROMIUM, Server, fetch

CONCEPTS, ROUNDS = 3, 20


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
        time.sleep(0.3 * batch["searching"])  # so that searches end, and new pools are taken up
    return seconds


def main(source: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "archive")
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("stages"))
        (folder / "stages").symlink_to(source.resolve() / "stages")
        shots, rng = Archive(folder).status()["shots"], np.random.default_rng(0)
        server = until_usable(folder)
        try:
            waits = [s for number in range(CONCEPTS) for s in rounds(server, f"c{number}", rng)]
        finally:
            server.kill()
    print(f"{shots:,} shots, {len(waits)} rounds, median {1000 * np.median(waits):.0f} ms")
    target = 100 if shots <= 5000 else 500
    verdict("A round at the 95th percentile, ms", 1000 * np.quantile(waits, 0.95), target, True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
