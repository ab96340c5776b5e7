"""Lines and tables on standard output. Users' names are never markup or control codes."""

import json
import re
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

_LISTED = 50  # concepts in a table, unless all are asked for


def as_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2))


def say(text: str) -> None:
    if text:
        _console().print(_printable(text), soft_wrap=True)


def table(headers: list[str], rows: Iterable[Iterable[str]]) -> None:
    """A header that starts with > is aligned to the right."""
    columns = (
        Column(name.lstrip(">"), justify="right" if name[0] == ">" else "left", overflow="fold")
        for name in headers
    )
    drawn = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        drawn.add_row(*map(_printable, row))
    _console().print(drawn)


def in_order(names: Iterable[str]) -> list[str]:
    """As people sort them: boat, Class2, Class10."""

    def key(name: str) -> list[Any]:
        parts = re.split(r"(\d+)", name.casefold())
        return [(len(part), part) if at % 2 else part for at, part in enumerate(parts)]

    return sorted(names, key=key)


def listed(concepts: Iterable[str], everything: bool, how: str = "--all") -> tuple[list[str], str]:
    """The concepts that a table shows, and what to say of any others."""
    names = in_order(concepts)
    if everything or len(names) <= _LISTED:
        return names, ""
    return names[:_LISTED], f"The first {_LISTED} of {len(names):,} concepts. {how} lists them all."


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 400  # or a pipe is wrapped at 80 columns
    return console


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
