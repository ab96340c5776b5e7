"""The methods that gather labels."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from klnp_spark.archive.base import Base, PathLike, local_file
from klnp_spark.errors import InputError
from klnp_spark.progress import Progress

if TYPE_CHECKING:
    import pyarrow as pa

    from klnp_spark.feedback.session import Session


class Labelling(Base):
    def feedback(
        self,
        query: Sequence[str] | str = (),
        strategy: str = "auto",
        concept: str | None = None,
        *,
        views: Sequence[str] | None = None,
    ) -> Session:
        """A session of relevance feedback, starting from the relevant shots in `query`.

        With a `concept`, it reads and stores that concept's labels. Otherwise it stores nothing.
        """
        from klnp_spark.feedback.library import Library
        from klnp_spark.feedback.opening import open_session

        return self._read(
            lambda manifest: open_session(
                Library(self._root, manifest, views), query, strategy, concept
            )
        )

    def suggest(
        self, concept: str, strategy: str = "auto", count: int = 20, out: PathLike | None = None
    ) -> pa.Table:
        """The shots most worth labelling next, with an empty `label` column. `out` saves them."""
        from klnp_spark.spark.suggest import suggest

        file = None if out is None else local_file(out)
        if file and file.is_file() and file.stat().st_size:
            self._check_taken_in(file)
        asked = concept, strategy, count, file
        return self._read(
            lambda manifest: suggest(
                self._root, manifest, self._session, Progress(self._verbose), *asked
            )
        )

    def forget(self, concept: str) -> int:
        """Take back every label of a concept, and return their number."""
        from klnp_spark.footage.label_spans import SpanLog
        from klnp_spark.store.label_log import LabelLog

        log, labels = LabelLog(self._root), self._logged().select([concept])
        ids = labels.to_long()["id"].to_pylist()
        # Labels that were given by time would come back when their files next get new shots.
        spans = SpanLog(self._root).ids_of(concept)
        log.mark(concept, dict.fromkeys([*ids, *spans]), log.entries())
        return len(ids)

    def serve(self, host: str = "127.0.0.1", port: int = 8765) -> None:
        """Serve the labelling page until interrupted."""
        from klnp_spark.web.server import serve

        serve(self._root, self._manifest(), host, port, *self._start)

    def _check_taken_in(self, batch: Path) -> None:
        """The last batch may have been filled in, and its labels cannot be computed again."""
        try:
            given = self._read_judged(batch, None)
        except InputError as error:
            raise InputError(
                f"{error} The file may hold labels, so it is not replaced. Correct or delete it, "
                "or choose another name."
            ) from None
        news, corrections = self._logged().changes(given)
        if news.count > corrections:
            raise InputError(
                f"{batch} has labels that the archive lacks. Take them in with `klnp annotate "
                "--labels`, or delete the file, or choose another name."
            )
