"""The server's state: an archive as it now is, and a session for each concept in use."""

import base64
import io
import threading
import uuid
from collections import OrderedDict, defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from klnp_spark.errors import InputError
from klnp_spark.feedback.library import Library
from klnp_spark.feedback.search import in_background
from klnp_spark.feedback.session import Session
from klnp_spark.feedback.shots import THREADS, scan_here
from klnp_spark.learn.prior import Term
from klnp_spark.store.files import Location
from klnp_spark.store.manifest import Manifest, manifest_numbers, read_manifest
from klnp_spark.store.messages import Rows

_SESSIONS = 4  # each may hold a pool of its own
_PICTURES = 12


@dataclass
class Hints:
    """What is known of a concept, other than labels. It outlasts the concept's session."""

    words: str = ""
    meaning: Future[Term] | None = None
    pictures: dict[object, Rows] = field(default_factory=dict)
    previews: dict[object, str] = field(default_factory=dict)  # as data URLs
    skipped: set[str] = field(default_factory=set)


class Studio:
    def __init__(self, root: Location, manifest: Manifest) -> None:
        self._root, self._manifest = root, manifest
        self._lock = threading.RLock()
        self._sessions: OrderedDict[str, Session] = OrderedDict()
        self.hints: dict[str, Hints] = defaultdict(Hints)
        self._library = self._open()

    @property
    def manifest(self) -> Manifest:
        """The newest. If a run has changed more than the scores, the archive is opened again."""
        with self._lock:
            if self._manifest.version not in manifest_numbers(self._root):
                before, self._manifest = self._manifest, read_manifest(self._root) or self._manifest
                if _footing(before) != _footing(self._manifest):
                    if _footing(before)[0] != _footing(self._manifest)[0]:
                        self.hints.clear()
                    self._sessions.clear()
                    self._library = self._open()
            return self._manifest

    @property
    def library(self) -> Library:
        with self._lock:
            _ = self.manifest
            return self._library

    def session(self, concept: str) -> Session:
        with self._lock:
            library = self.library
            concept = library.ledger.spell(concept)
            session = self._sessions.pop(concept, None)
            self._sessions[concept] = session = session or Session(
                library, concept=concept, hurried=True
            )
            while len(self._sessions) > _SESSIONS:
                self._sessions.popitem(last=False)
            return session

    def informed(self, concept: str) -> Session:
        """The session with its hints. It waits for a text model only if it has nothing else."""
        session = self.session(concept)
        hints = self.hints_of(session)
        if session.library.text_view and not hints.meaning:
            hints.words = words = session.library.words_for(str(session.concept))
            hints.meaning = in_background(lambda: session.library.understand(words))
        meaning = hints.meaning
        if meaning and (meaning.done() or not (hints.pictures or any(session.labels.values()))):
            # Where the model cannot be had, labels still work. Typed words show the error.
            session.name = None if meaning.exception() else meaning.result()
        session.pictures = dict(hints.pictures)
        return session

    def hints_of(self, session: Session) -> Hints:
        return self.hints[str(session.concept)]

    def describe_in_words(self, concept: str, words: str) -> None:
        session = self.session(concept)
        words = words.strip() or session.library.words_for(str(session.concept))
        meaning = in_background(lambda: session.library.understand(words))
        meaning.result()
        hints = self.hints_of(session)
        hints.words, hints.meaning = words, meaning

    def add_picture(self, concept: str, data: bytes) -> None:
        from klnp_spark.media.pictures import read_picture, thumbnail

        session = self.session(concept)
        hints, key = self.hints_of(session), uuid.uuid4()
        if len(hints.pictures) >= _PICTURES:
            raise InputError(f"A concept takes up to {_PICTURES} pictures. Remove them first.")
        picture = read_picture(io.BytesIO(data), "The upload")
        vectors, preview = session.library.describe(picture), thumbnail(picture, 160)
        hints.previews[key] = f"data:image/jpeg;base64,{base64.b64encode(preview).decode()}"
        hints.pictures[key] = vectors

    def drop_pictures(self, concept: str) -> None:
        hints = self.hints_of(self.session(concept))
        hints.pictures, hints.previews = {}, {}

    def _open(self) -> Library:
        scan = partial(scan_here, threads=max(THREADS - 1, 1))  # a core is left for the rounds
        library = Library(self._root, self._manifest, scan=scan)

        def warm() -> None:
            with library.working():
                _ = library.background

        in_background(warm)
        return library


def _footing(manifest: Manifest) -> tuple[list[str], list[str]]:
    """The views, and the stages that a library reads."""
    stages = manifest.stages
    read = [stages[name].identity for name in ("shots", "weights", "catalogue") if name in stages]
    return list(stages["cells"].info["views"]), read
