"""What a run tells its user while it works. It all goes to standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

_PLAIN_INTERVAL = 20.0  # seconds between lines when standard error is a log and not a terminal
_DOING = {
    "spark": "starting",
    "decode": "reading the files and finding their shots",
    "model": "loading the pretrained model",
    "embed": "computing the keyframes' views",
    "shots": "checking and storing the features",
    "labels": "matching them to the shots",
    "cells": "grouping similar shots",
    "nodes": "merging copies",
    "neighbours": "finding each shot's nearest",
    "weights": "fitting each shot to its neighbours",
    "tuning": "trying other settings for the graph",
    "sample": "gathering the labelled shots",
    "choices": "finding what best ranks held-out labels",
    "links": "linking near neighbours",
    "audit": "trying the choices on the whole graph",
    "scores": "propagating the labels",
    "suggest": "choosing a batch",
}


class Progress:
    """Times each stage and keeps the notices. It prints only if `show`."""

    def __init__(self, show: bool = False) -> None:
        self.seconds: dict[str, float] = {}
        self.notices: list[str] = []
        self._console = Console(file=sys.stderr, quiet=not show, markup=False, highlight=False)
        self._bar: bars.Progress | None = None
        self._stage, self._detail, self._printed = "", "", 0.0

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = self._printed = time.perf_counter()
        self._stage, self._detail = name, ""
        columns = (
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TimeElapsedColumn(),
        )
        terminal = self._console.is_terminal
        if not terminal:
            self._console.print(self._caption, soft_wrap=True)
        bar = bars.Progress(
            *columns, console=self._console, transient=True, disable=not terminal,
            redirect_stdout=False, redirect_stderr=False,
        )  # fmt: skip
        bar.add_task(self._caption, total=None)
        try:
            with bar:
                self._bar = bar
                yield
        finally:
            self._bar = None
            self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - start

    def detail(self, text: str) -> None:
        """Say where the current stage has got to, such as its round."""
        self._detail = f": {text}"

    @property
    def activity(self) -> str:
        return self._stage + self._detail

    @property
    def _caption(self) -> str:
        if self._detail:
            return self.activity
        return f"{self._stage} ... {_DOING.get(self._stage, '')}".rstrip()

    def tasks(self, done: int, total: int) -> None:
        text = self._caption
        if bar := self._bar:
            bar.update(bar.task_ids[0], description=text, completed=done, total=total)
        if not self._console.is_terminal and time.perf_counter() > self._printed + _PLAIN_INTERVAL:
            self._printed = time.perf_counter()
            self._console.print(f"{text} ({done} of {total} tasks)", soft_wrap=True)

    def notice(self, text: str) -> None:
        self.notices.append(text)
        self._console.print(f"Note: {text}", soft_wrap=True)
