"""Opening a session as `Archive.feedback` and `klnp suggest` do."""

from collections.abc import Sequence

from klnp_spark.feedback.library import Library
from klnp_spark.feedback.session import Session


def open_session(
    library: Library, query: Sequence[str] | str, strategy: str, concept: str | None
) -> Session:
    """With a text-image view, the default strategy also goes by the concept's name."""
    session = Session(library, query, strategy, concept)
    if session.concept and session.strategy == "auto" and library.text_view:
        session.name = library.understand(library.words_for(session.concept))
    return session
