"""A ranking as one HTML file, with its pictures inside it and no scripts."""

from base64 import b64encode
from collections.abc import Callable
from html import escape
from itertools import groupby
from operator import itemgetter
from typing import Any

from klnp_spark.errors import InputError
from klnp_spark.media.times import clock

MAX_PICTURES = 20_000  # about 300 MB

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --quiet: light-dark(#59636e, #9ba5b0);
  --line: light-dark(#d5dae0, #343b44); --accent: light-dark(#0b62c4, #6cb2ff); }
body { font: 15px/1.4 system-ui, sans-serif; max-width: 1500px; margin: 0 auto; padding: 1.5rem;
  overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; margin: 0; }
h2 { font-size: 1.15rem; margin: 2rem 0 0; padding-top: 1rem; border-top: 1px solid var(--line); }
p { color: var(--quiet); margin: .2rem 0 .8rem; }
nav { display: flex; flex-wrap: wrap; gap: .4rem; }
nav a { color: var(--accent); border: 1px solid var(--line); border-radius: 1rem;
  padding: .15rem .75rem; text-decoration: none; }
ol { display: grid; grid-template-columns: repeat(auto-fill, minmax(150px, 1fr)); gap: 1rem .75rem;
  list-style: none; margin: 0; padding: 0; }
li { font-size: .8rem; font-variant-numeric: tabular-nums; break-inside: avoid; }
img { display: block; width: 100%; aspect-ratio: 3 / 2; object-fit: contain; background: #111;
  border-radius: 4px; }
li div { display: flex; justify-content: space-between; margin-top: .25rem; }
li span { display: block; color: var(--quiet); }
</style>
"""


def contact_sheet(
    title: str,
    rows: list[dict[str, Any]],
    concepts: dict[str, dict[str, Any]],
    thumbnail: Callable[[str], bytes | None],
) -> str:
    """`rows` are those of `ranking`, and `concepts` has each one's counts of labels."""
    if len(rows) > MAX_PICTURES:
        raise InputError(
            f"A contact sheet holds {MAX_PICTURES:,} pictures, and this ranking has {len(rows):,}. "
            "Lower --top, or choose some --concepts."
        )
    links, sections = [], []
    for at, (concept, shots) in enumerate(groupby(rows, itemgetter("concept"))):
        yes, no = concepts[concept]["positives"], concepts[concept]["negatives"]
        basis = f"From {yes:,} yes and {no:,} no." if yes + no else "From its name alone."
        cards = "\n".join(_card(row, thumbnail(row["id"]) or b"") for row in shots)
        links.append(f'<a href="#c{at}">{escape(concept)}</a>')
        sections.append(
            f'<h2 id="c{at}">{escape(concept)}</h2>\n<p>{basis}</p>\n<ol>\n{cards}\n</ol>'
        )
    return "\n".join(
        [
            f"{_HEAD}<title>{escape(title)}</title>\n<h1>{escape(title)}</h1>",
            "<p>The best unlabelled shots for each concept, with their ranks and scores.</p>",
            f"<nav>{''.join(links)}</nav>",
            *sections,
            "</html>\n",
        ]
    )


def _card(row: dict[str, Any], jpeg: bytes) -> str:
    name = escape(row["id"])
    start, end = (clock(row[time])[:-2].removeprefix("00:") for time in ("start_s", "end_s"))
    times = f"<span>{start} – {end}</span>" if row["rate"] else ""
    return (
        f'<li><img src="data:image/jpeg;base64,{b64encode(jpeg).decode()}" alt="{name}" '
        f'title="{name}"><div><b>{row["rank"]}</b>{row["score"]:.2f}</div>'
        f"<span>{escape(row['source'])}</span>{times}</li>"
    )
