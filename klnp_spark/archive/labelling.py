"""The methods that gather labels."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from klnp_spark.archive.base import Base, PathLike, local_file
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
    ) -> "Session":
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
    ) -> "pa.Table":
        """The shots most worth labelling next, with an empty `label` column. `out` saves them."""
        from klnp_spark.spark.suggest import suggest

        asked = concept, strategy, count, None if out is None else local_file(out)
        return self._read(
            lambda manifest: suggest(
                self._root, manifest, self._session, Progress(self._verbose), *asked
            )
        )

    def serve(self, host: str = "127.0.0.1", port: int = 8765) -> None:
        """Serve the labelling page until interrupted."""
        from klnp_spark.web.server import serve

        serve(self._root, self._manifest(), host, port, *self._start)
