"""What the sessions on one archive share: its labels, a sample of its shots, and its models."""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import filterfalse
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.feedback.ledger import Ledger
from klnp_spark.feedback.lens import Field, Lens, scattered
from klnp_spark.feedback.ranker import Background
from klnp_spark.feedback.shots import Pool, Scan, Shots, scan_here
from klnp_spark.learn.names import name_term, name_vectors
from klnp_spark.learn.prior import Term
from klnp_spark.media.models import Model
from klnp_spark.store.catalogue import Catalogue
from klnp_spark.store.files import Location
from klnp_spark.store.manifest import Manifest
from klnp_spark.store.messages import Rows

POOL = 20_000  # an archive of up to this many shots is held whole
SAMPLE = 0.3  # the share of a larger archive's pool that is drawn at random


class Library:
    def __init__(
        self,
        root: Location,
        manifest: Manifest,
        views: Sequence[str] | None = None,
        scan: Scan = scan_here,
    ) -> None:
        self.root, self.manifest = root, manifest
        used = manifest.stages["cells"].info["views"]
        for view in views or ():
            if view not in used:
                raise InputError(
                    f"The archive uses no view {view!r}.{did_you_mean(view, used)} Choose from "
                    f"{', '.join(used)}."
                )
        self._scalings = {
            view: "standard" if info["standardised"] else "none"
            for view, info in used.items()
            if not views or view in views
        }
        self.views = list(self._scalings)
        self.shots = Shots(root, manifest, self.views, scan)
        self.ledger, self.catalogue = Ledger(root, manifest), Catalogue(root, manifest)
        self.whole = self.shots.count <= POOL
        self.shortlist = int(POOL * (1 - SAMPLE))
        self._lock, self._threads = threading.RLock(), ThreadpoolController()
        self.search_lock = threading.Lock()  # searches take turns, which leaves a core for rounds
        self._fields: dict[bool, Field] = {}
        self._numbers: dict[str, int] = {}  # of the shots that have been met
        self._missing: set[str] = set()

    @contextmanager
    def working(self) -> Iterator[None]:
        """One session at a time, as they share the fields' memories, and on one thread.

        The matrices are small, and NumPy's and SciPy's idle BLAS threads would spin in each other's
        way.
        """
        with self._lock, self._threads.limit(limits=1, user_api="blas"):
            yield

    @cached_property
    def sample(self) -> Pool:
        size = self.shots.count if self.whole else int(POOL * SAMPLE)
        return self.fetch(scattered(self.shots.count, size), linked=self.whole)

    def field(self, refined: bool) -> Field:
        """The sample, for the default strategy or for the published ones."""
        if refined not in self._fields:
            points = self.sample.points
            self._fields[refined] = Field(Lens.fit(points, self._scalings, refined), points)
        return self._fields[refined]

    @cached_property
    def background(self) -> Background:
        return Background.of(self.field(refined=True).lens, self.sample.points)

    def fetch(self, numbers: np.ndarray, linked: bool) -> Pool:
        """Some shots, whose ids need no search from now on."""
        pool = self.shots.fetch(numbers, linked)
        self._numbers.update(zip(pool.ids, numbers.tolist(), strict=True))
        return pool

    def missing(self, ids: Iterable[str]) -> set[str]:
        """Those of `ids` that the archive has no shot for."""
        _ = self.sample
        unmet = set(filterfalse(self._numbers.__contains__, ids))
        if not self.whole and (sought := unmet - self._missing):
            self._numbers.update(found := self.shots.numbers(list(sought)))
            self._missing.update(sought.difference(found))
        return set(filterfalse(self._numbers.__contains__, unmet))

    def numbers(self, ids: Collection[str]) -> np.ndarray:
        """Of shots that have been fetched, or found not to be `missing`."""
        return np.fromiter(map(self._numbers.__getitem__, ids), np.int64, len(ids))

    @cached_property
    def models(self) -> dict[str, Model]:
        fields = {view: self.catalogue.model(view) for view in self.views}
        return {view: Model(**model) for view, model in fields.items() if model}

    @cached_property
    def text_view(self) -> str | None:
        """A view that knows words, if its model can be run here."""
        view = next((view for view, model in self.models.items() if model.has_text), None)
        return view if view and _deep_available() else None

    @cached_property
    def knows_pictures(self) -> bool:
        """Whether every view can be computed for a new picture."""
        from klnp_spark.media.views import WIDTHS

        held = self.manifest.stages["shots"].info["views"]
        return all(
            _deep_available() if view in self.models else WIDTHS.get(view) == held[view]["width"]
            for view in self.views
        )

    def words_for(self, concept: str) -> str:
        return self.manifest.settings.get(f"descriptions.{concept}", concept)

    def understand(self, words: str) -> Term:
        """Each shot's likeness to these words."""
        if not (view := self.text_view):
            raise InputError(
                "Words need a text-image view, such as siglip, and the `deep` extra. Start from a "
                "shot instead."
            )
        vectors = name_vectors(_Namer(view, self.models[view]), [words])
        return name_term(view, self.sample.points[view], vectors)

    def describe(self, picture: np.ndarray) -> Rows:
        """A picture's vector in each view."""
        from klnp_spark.media.deep import embed_pictures
        from klnp_spark.media.views import describe

        if not self.knows_pictures:
            raise InputError(
                "This archive has views that cannot be computed here for a new picture. Start from "
                "a shot instead."
            )
        deep = {view: embed_pictures(model, [picture])[0] for view, model in self.models.items()}
        return describe(picture, set(self.views) - set(deep)) | deep

    def vectors(self, ids: Sequence[str], pools: Sequence[Pool]) -> dict[str, Rows]:
        """Shots of the archive by view, from one of these pools if they can be."""
        if far := [id_ for id_ in ids if not any(id_ in pool.row for pool in pools)]:
            pools = [*pools, self.fetch(np.sort(self.numbers(far)), linked=False)]
        return {
            id_: {view: points[pool.row[id_]].copy() for view, points in pool.points.items()}
            for pool in pools
            for id_ in ids
            if id_ in pool.row
        }


class _Namer(NamedTuple):
    view: str
    model: Model

    @property
    def key(self) -> str:
        return self.model.revision

    def vectors(self, concepts: list[str]) -> np.ndarray:
        from klnp_spark.media.deep import embed_concepts

        return embed_concepts(self.model, concepts)


def _deep_available() -> bool:
    from klnp_spark.media.deep import available

    return available()
