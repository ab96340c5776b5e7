"""From the graph's neighbours to scores, by the archive's method."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from klnp_spark.learn import auto
from klnp_spark.learn.hiding import Labelled
from klnp_spark.learn.names import Namer, name_term, name_vectors
from klnp_spark.learn.published import Setup, equal_fusion, learnt_fusion, tune
from klnp_spark.learn.recipe import Recipe
from klnp_spark.learn.revision import candidates, revise
from klnp_spark.spark.auditing import try_walks
from klnp_spark.spark.job import Job
from klnp_spark.spark.labelling import Known, Labels
from klnp_spark.spark.links import find_links, links_made_from
from klnp_spark.spark.propagate import propagate
from klnp_spark.spark.sampling import Sample, fetch_sample, number_videos
from klnp_spark.spark.weights import find_weights, rule_of
from klnp_spark.store.files import Location
from klnp_spark.store.stage import Stage


class Scoring:
    """The stages that depend on the method, for the job's settings as they now are."""

    def __init__(self, job: Job, labels: Labels) -> None:
        self._job, self._labels = job, labels
        self._samples: dict[tuple[str, ...], Sample] = {}
        self._choosing: dict[tuple[str, ...], Future[Recipe]] = {}

    def start_choosing(self, views: list[str]) -> None:
        """The choices need only a sample, so the driver can make them while the graph is built."""
        if self._labels.concepts and self._rankable(views)[0]:
            pool = ThreadPoolExecutor(1)
            self._choosing[tuple(views)] = pool.submit(self._chooser(views))
            pool.shutdown(wait=False)

    def weigh(self) -> Stage:
        return find_weights(self._job, {view: s.rule for view, s in self._setups.items()})

    def score(self, views: list[str]) -> Stage:
        job, settings = self._job, self._job.settings
        weights, namer = job.stages["weights"], self._namer(views)
        made_from = [
            weights.identity, job.stages["shots"].key, self._labels.key, views, settings.method,
            settings.propagation.model_dump(), settings.fusion, settings.features.scale,
            [setup.alpha for setup in self._setups.values()], namer and namer.key,
        ]  # fmt: skip
        job.keep("links", links_made_from(job))
        recipe = None
        if not job.has("scores", made_from) and self._rankable(views)[0]:
            started = self._choosing.pop(tuple(views), None)
            choose = started.result if started else self._chooser(views)
            with job.progress.stage("choices") if self._learns(views) else nullcontext():
                recipe = choose()
            if "links" not in job.stages and (
                recipe.audit or any(walk.symmetric for walk in recipe.walks)
            ):
                find_links(job)
            recipe = self._audited(recipe, views)
        return job.stage("scores", made_from, partial(self._build, views, recipe))

    def _namer(self, views: list[str]) -> Namer | None:
        namer = self._job.namer
        return (
            namer if namer and namer.view in views and self._job.settings.method == "auto" else None
        )

    def _rankable(self, views: list[str]) -> tuple[list[str], Known]:
        """The concepts that have a positive, or a name that the views understand."""
        known = self._labels.known
        ranked = np.flatnonzero((known.matrix == 1).any(axis=0) | bool(self._namer(views)))
        names = [self._labels.concepts[at] for at in ranked]
        return names, replace(known, matrix=known.matrix[:, ranked])

    @cached_property
    def _setups(self) -> dict[str, Setup]:
        job, settings = self._job, self._job.settings
        alpha = settings.propagation.alpha if settings.method == "consistency" else 1.0
        given, names = Setup(rule_of(settings), alpha), [view.name for view in job.views]
        if not (settings.graph.tune and self._labels.concepts):
            return dict.fromkeys(names, given)
        made_from = [job.stages["shots"].key, names, self._labels.key, asdict(given.rule), alpha]
        made_from.append(settings.features.scale)
        sample = None
        if not job.has("tuning", made_from):
            if not self._rankable(names)[0]:
                return dict.fromkeys(names, given)
            sample = self._sample(names)

        def build(_: Location) -> dict[str, Any]:
            assert sample
            found = {name: tune(sample.pilot, name, given) for name in names}
            return {name: asdict(s.rule) | {"alpha": s.alpha} for name, s in found.items()}

        def setup(alpha: float, **rule: Any) -> Setup:
            return Setup(replace(given.rule, **rule), alpha)

        return {name: setup(**v) for name, v in job.stage("tuning", made_from, build).info.items()}

    def _sample(self, names: list[str]) -> Sample:
        job, known = self._job, self._rankable(names)[1]
        if tuple(names) not in self._samples:
            views = [view for view in job.views if view.name in names]
            with job.working("sample"):
                fit = job.settings.method == "auto"
                self._samples = {tuple(names): fetch_sample(job, known, views, fit)}
        return self._samples[tuple(names)]

    def _learns(self, views: list[str]) -> bool:
        settings = self._job.settings
        return settings.method == "auto" or (len(views) > 1 and settings.fusion != "equal")

    def _chooser(self, views: list[str]) -> Callable[[], Recipe]:
        """Fetch what the recipe is chosen from. The rest of the work needs no Spark."""
        settings, (concepts, known) = self._job.settings, self._rankable(views)
        setups = {view: self._setups[view] for view in views}
        if not self._learns(views):
            return partial(equal_fusion, setups, len(concepts))
        drawn, points, pilot, ids = self._sample(views)
        self._samples.clear()
        if settings.method != "auto":
            return partial(learnt_fusion, pilot, setups)
        rules = {view: setup.rule for view, setup in setups.items()}
        names = None
        if namer := self._namer(views):
            vectors = name_vectors(namer, concepts)
            names = name_term(namer.view, pilot.points[namer.view], vectors)
        videos = number_videos(pa.concat_arrays([self._labels.ids, ids]))
        everything = Labelled(known.shot, known.matrix, *np.split(videos, [len(known.shot)]))
        scaling = settings.features.scale
        return partial(auto.choose, pilot, drawn, points, rules, scaling, names, everything)

    def _audited(self, recipe: Recipe, views: list[str]) -> Recipe:
        job, audit, known = self._job, recipe.audit, self._rankable(views)[1]
        if not audit:
            return recipe
        walks = candidates(audit)
        with job.working("audit"):
            found = try_walks(job, walks, Known(known.shot, audit.given), audit.judged)
            return revise(recipe, audit, walks, found, known.matrix)

    def _build(self, views: list[str], recipe: Recipe | None, folder: Location) -> dict[str, Any]:
        concepts, matrix = self._labels.concepts, self._labels.known.matrix
        info: dict[str, Any] = {"groups": [], "concepts": {}, "rounds": 0, "blocks": {}}
        if recipe:
            names, known = self._rankable(views)
            info = propagate(self._job, known, names, recipe, folder)
        counts = zip(concepts, *((matrix == y).sum(axis=0).tolist() for y in (1, 0)), strict=True)
        info["concepts"] = {
            name: {"positives": yes, "negatives": no} | info["concepts"].get(name, {})
            for name, yes, no in counts
        }
        return info
