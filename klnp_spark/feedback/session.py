"""A session of relevance feedback: suggest some shots, mark them, and rank again."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import islice

import numpy as np

from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.feedback.batch import Spacing, choose, survey
from klnp_spark.feedback.ledger import Labels
from klnp_spark.feedback.lens import MOST_EXAMPLES, Examples, Field, Lens
from klnp_spark.feedback.library import Library
from klnp_spark.feedback.ranker import Ranker, Regression, regress
from klnp_spark.feedback.search import in_background, search
from klnp_spark.feedback.shots import Pool
from klnp_spark.feedback.standing import Standing
from klnp_spark.labels import UNKNOWN
from klnp_spark.learn.prior import Term
from klnp_spark.store.messages import Rows

STRATEGIES = ("auto", "co-svm", "svm", "svm-active")
# The published strategies drop only the plainest copies, so on other data they are unchanged.
_SPACING, _PUBLISHED_SPACING = Spacing(0.3, 0.8), Spacing(0.03, 0.03)


class Session:
    """With a `concept`, labels are read from the archive's log and stored in it.

    On a large archive, the first question waits for a search of every shot, unless `hurried`.
    Later searches run in the background, and a round uses the last that has finished.
    """

    def __init__(
        self,
        library: Library,
        query: Sequence[str] | str = (),
        strategy: str = "auto",
        concept: str | None = None,
        *,
        hurried: bool = False,
    ) -> None:
        if (name := strategy.strip().lower().replace("_", "-")) not in STRATEGIES:
            raise InputError(
                f"There is no strategy {strategy!r}.{did_you_mean(name, STRATEGIES)} Choose from "
                f"{', '.join(STRATEGIES)}."
            )
        self.library, self.strategy, self._auto = library, name, name == "auto"
        self.concept = None if concept is None else library.ledger.spell(concept)
        self.name: Term | None = None  # each shot's likeness to the words that describe the concept
        self.pictures: dict[object, Rows] = {}  # positives from outside the archive
        self._patient = not hurried
        self._unstored: Labels = {}
        self._present: tuple[Labels, Labels] = {}, {}  # some labels, and those that have a shot
        self._skipped: set[str] = set()
        self._vectors: dict[str, Rows] = {}
        self._pools: list[tuple[Pool, Field]] = []  # the newest search first
        self._search: Future[tuple[Pool, Field]] | None = None
        self._searched: object = None
        self._last: tuple[object, Standing] | None = None
        self.mark(dict.fromkeys([query] if isinstance(query, str) else query, True))

    @property
    def labels(self) -> Labels:
        """Every label on a shot of the archive, oldest first."""
        return self._labels().copy()

    @property
    def searching(self) -> bool:
        return bool(self._search and not self._search.done())

    def mark(
        self,
        labels: Mapping[str, bool | None],
        expected: Mapping[str, bool | None] | None = None,
    ) -> None:
        """True is relevant, False is not, and None makes a label unknown again.

        A stored label is left alone if someone else has made it other than `expected`.
        """
        self._check(labels)
        for id_, label in labels.items():
            if label not in (True, False, None):
                raise InputError(f"The label for id {id_!r} is {label!r}. Use True, False or None.")
        clean = {str(id_): None if label is None else bool(label) for id_, label in labels.items()}
        if self.concept is not None:
            self.library.ledger.record(self.concept, clean, expected)
        else:
            kept = {id_: label for id_, label in self._unstored.items() if id_ not in clean}
            self._unstored = kept | {id_: new for id_, new in clean.items() if new is not None}

    def skip(self, ids: Iterable[str]) -> None:
        """Do not suggest these shots again in this session. Their labels stay unknown."""
        self._check(ids := [ids] if isinstance(ids, str) else list(ids))
        self._skipped.update(ids)

    def suggest(self, count: int = 20) -> list[str]:
        """Ids that are not yet labelled. There are fewer if only copies of them are left."""
        _check_count(count)
        return self.batch(self.standing(), count)

    def batch(self, now: Standing, count: int) -> list[str]:
        """The same, from a standing that the caller has too."""
        skipped = [now.pool.row[id_] for id_ in self._skipped if id_ in now.pool.row]
        eligible = now.label == UNKNOWN
        eligible[skipped] = False
        seen = np.r_[now.examples.row[now.examples.row >= 0], skipped[:MOST_EXAMPLES]].astype(int)
        spacing = _SPACING if self._auto else _PUBLISHED_SPACING
        with self.library.working():
            wishes = now.wishes() if now.wishes else [survey(now.field, eligible, count)]
            rows = choose(now.field, wishes, eligible, seen, count, spacing)
        return [now.pool.ids[row] for row in rows]

    def ranking(self, count: int = 50) -> list[str]:
        """Ids, best first: the labelled positives, the unlabelled shots, and the negatives."""
        _check_count(count)
        return self.standing().ranking(count)

    def standing(self) -> Standing:
        labels = self._labels()
        with self.library.working():
            known = labels, tuple(self.pictures), id(self.name)
            if not self.library.whole:
                self._renew_pool(labels, known)
            pool, field = self._pool()
            if not self._last or self._last[0] != (known, id(pool)):
                self._last = (known, id(pool)), self._stand(pool, field, labels)
            return self._last[1]

    def _labels(self) -> Labels:
        """The same object while nothing changes, as a concept may have a million labels."""
        held = self._unstored if self.concept is None else self.library.ledger.labels(self.concept)
        checked, present = self._present
        if held is not checked:
            gone = self.library.missing(held)
            present = {id_: held[id_] for id_ in held if id_ not in gone} if gone else held
            self._present = held, present
        return present

    def _pool(self) -> tuple[Pool, Field]:
        library = self.library
        return self._pools[0] if self._pools else (library.sample, library.field(self._auto))

    def _stand(self, pool: Pool, field: Field, labels: Labels) -> Standing:
        label = np.array([labels.get(id_, UNKNOWN) for id_ in pool.ids], np.int8)
        examples = self._examples(labels, field.lens, pool)
        standing = partial(Standing, pool, field, labels, examples, label)
        if self._auto:
            named = self._named(pool.points)
            ranker = Ranker(self._regress(examples), examples, field, pool.graphs, named)
            wishes = None
            if examples.positive.any() or self.name:
                wishes = lambda: [ranker.wish(sum(labels.values()))]  # noqa: E731
            return standing(ranker.score, wishes, ranker)
        if not examples.positive.any():
            return standing(np.zeros(len(label)), None, None)
        from klnp_spark.feedback.svm import WISHES, Machines  # scikit-learn is slow to import

        machines = Machines(field, examples)
        wish = WISHES[self.strategy if machines.two_sided else "svm"]
        return standing(machines.score, partial(wish, machines), None)

    def _examples(self, labels: Labels, lens: Lens, pool: Pool) -> Examples:
        ids = newest(labels, MOST_EXAMPLES)
        pools = [self.library.sample, *(pool for pool, _ in self._pools)]
        fetched = self.library.vectors([id_ for id_ in ids if id_ not in self._vectors], pools)
        self._vectors = {id_: fetched.get(id_) or self._vectors[id_] for id_ in ids}
        positive = np.array([*(labels[id_] for id_ in ids), *[True] * len(self.pictures)], bool)
        row = np.array([*(pool.row.get(id_, -1) for id_ in ids), *[-1] * len(self.pictures)], int)
        return Examples([*ids, *self.pictures], lens.place(self._points()), positive, row)

    def _points(self) -> Rows:
        """The present examples, by view."""
        vectors = [*self._vectors.values(), *self.pictures.values()]
        return {
            view: np.reshape([vector[view] for vector in vectors], (-1, points.shape[1]))
            for view, points in self.library.sample.points.items()
        }

    def _named(self, points: Rows) -> np.ndarray:
        if self.name:
            return self.name.predict(points, slice(None))[:, 0]
        return np.zeros(len(points[self.library.views[0]]), np.float32)

    def _regress(self, examples: Examples) -> Regression:
        background = self.library.background
        if not self._auto:
            examples = examples._replace(placed=background.lens.place(self._points()))
        named = self._named(self._points()) if self.name else np.zeros(len(examples.keys))
        return regress(background, examples, self.name, named)

    def _renew_pool(self, labels: Labels, known: object) -> None:
        if self._search and self._search.done():
            finished, self._search = self._search, None
            # The pool before is kept, as the user may still be looking at its shots.
            self._pools = [finished.result(), *self._pools[:1]]
        guided = any(labels.values()) or self.pictures or self.name
        if guided and not self._search and known != self._searched:
            pool, field = self._pool()
            examples = self._examples(labels, field.lens, pool)
            regression, self._searched = self._regress(examples), known
            work = partial(search, self.library, regression, labels, examples, field.lens)
            if self._patient and not self._pools:
                self._pools = [work()]
            else:
                self._search = in_background(work)

    def _check(self, ids: Collection[str]) -> None:
        missing = self.library.missing(id_ for id_ in ids if isinstance(id_, str))
        for id_ in ids:
            if not isinstance(id_, str) or id_ in missing:
                raise InputError(
                    f"The archive has no shot with the id {id_!r}. Ids are text, as "
                    "`klnp export ARCHIVE shots` lists them or, for footage, `subshots`."
                )


def newest(labels: Labels, most: int) -> list[str]:
    """The ids of the last `most` labels, but with up to half kept for the rarer kind."""
    if len(labels) <= most:
        return list(labels)

    def last(kind: bool) -> list[str]:
        ids = (id_ for id_, label in reversed(labels.items()) if label == kind)
        return list(islice(ids, most))[::-1]

    rare, common = sorted(map(last, (True, False)), key=len)
    rare = rare[-(most // 2) :]
    return rare + common[len(rare) - most :]


def _check_count(count: int) -> None:
    if not isinstance(count, int | np.integer) or count < 0:
        raise InputError(f"{count!r} is no number of shots. Give a whole number, such as 20.")
