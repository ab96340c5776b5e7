"""The Params of the estimator, the model and the evaluator."""

from collections.abc import Callable
from typing import Any, Self

from pyspark.ml.param import Param, Params, TypeConverters

from klnp_spark.errors import SettingsError, did_you_mean
from klnp_spark.settings import Settings, flatten

_TEXT, _NAMES = TypeConverters.toString, TypeConverters.toListString
_SETTINGS = {
    "method": "method",
    "k": "graph.k",
    "gamma": "graph.gamma",
    "ridge": "graph.ridge",
    "search": "graph.search",
    "scale": "features.scale",
}


def param(name: str, doc: str, converter: Callable[[Any], Any]) -> Param:
    return Param(Params._dummy(), name, doc, converter)


def getter(name: str) -> Callable[[Any], Any]:
    def get(self: Params) -> Any:
        return self.getOrDefault(name)

    get.__doc__ = f"Gets the value of {name} or its default value."
    return get


def setter(name: str) -> Callable[[Any, Any], Any]:
    def set_(self: Params, value: Any) -> Params:
        return self._set(**{name: value})

    set_.__doc__ = f"Sets the value of {name}."
    return set_


class Columns(Params):
    """What all three have: the labels, the scores, and the flag for labels that were used."""

    labelCol = param("labelCol", "one concept's labels: 1, 0, or null if unknown", _TEXT)
    labelCols = param("labelCols", "a label column for each concept, in place of labelCol", _NAMES)
    predictionCol = param("predictionCol", "the score, from 0 to 1", _TEXT)
    labelledCol = param("labelledCol", "whether the row's label was used in fitting", _TEXT)

    getLabelCol, getLabelCols = getter("labelCol"), getter("labelCols")
    getPredictionCol, setPredictionCol = getter("predictionCol"), setter("predictionCol")
    getLabelledCol, setLabelledCol = getter("labelledCol"), setter("labelledCol")

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(
            labelCol="label", labelCols=None, predictionCol="prediction", labelledCol="labelled"
        )

    def _set_named(self, values: dict[str, Any]) -> Self:
        for name in values:
            if not self.hasParam(name):
                hint = did_you_mean(name, (known.name for known in self.params))
                raise SettingsError(f"{type(self).__name__} has no Param {name!r}.{hint}")
        return self._set(**values)

    def _columns(self, single: str) -> list[str]:
        """The columns that a pair of Params such as labelCol and labelCols names."""
        several = self.getOrDefault(f"{single}s")
        if several and self.isSet(single):
            raise SettingsError(f"Set {single} or {single}s, not both.")
        if several and len(set(several)) < len(several):
            raise SettingsError(f"{single}s names a column twice. Name each once.")
        return several or [self.getOrDefault(single)]


class KLNPParams(Columns):
    featuresCol = param("featuresCol", "the one view: arrays of numbers, or Vectors", _TEXT)
    featuresCols = param("featuresCols", "a column for each view, in place of featuresCol", _NAMES)
    idCol = param("idCol", "each row's id. Without one, a row is known by its features", _TEXT)
    reachedCol = param("reachedCol", "whether a path in the graph leads to a label", _TEXT)
    method = param("method", "auto, klnp, lnp, grf or consistency", _TEXT)
    k = param("k", "the neighbours of each shot", TypeConverters.toInt)
    gamma = param("gamma", "the RBF kernel's γ, or None to choose it", TypeConverters.toFloat)
    ridge = param("ridge", "the ridge on each Gram matrix", TypeConverters.toFloat)
    search = param("search", "auto, exact or approximate", _TEXT)
    scale = param("scale", "auto, none or standard", _TEXT)
    settings = param("settings", "any other settings, by dotted name", dict)

    getFeaturesCol, setFeaturesCol = getter("featuresCol"), setter("featuresCol")
    getFeaturesCols, setFeaturesCols = getter("featuresCols"), setter("featuresCols")
    getReachedCol, setReachedCol = getter("reachedCol"), setter("reachedCol")
    getIdCol, getMethod, getK = getter("idCol"), getter("method"), getter("k")
    getGamma, getRidge, getSearch = getter("gamma"), getter("ridge"), getter("search")
    getScale, getSettings = getter("scale"), getter("settings")

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(featuresCol="features", featuresCols=None, idCol=None)
        self._setDefault(reachedCol="reached", settings=None)
        defaults = Settings().flat()
        self._setDefault(**{name: defaults[setting] for name, setting in _SETTINGS.items()})

    def _changes(self) -> dict[str, Any]:
        """The settings that were given, checked. A Param of its own overrules `settings`."""
        named = {to: self.getOrDefault(name) for name, to in _SETTINGS.items() if self.isSet(name)}
        changes = dict(flatten(self.getSettings() or {})) | named
        Settings().updated(changes)
        return changes
