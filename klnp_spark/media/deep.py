"""Deep views: unit vectors of pictures, and of concepts' names, from a pretrained model.

torch and transformers take seconds to import, so only `network.py` imports them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from importlib.util import find_spec
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from klnp_spark.errors import InputError, PlatformError
from klnp_spark.media.bars import crop_bars
from klnp_spark.media.models import Model, confirm, locate

if TYPE_CHECKING:
    from klnp_spark.media.network import Network

_NEEDS = ("torch", "transformers", "sentencepiece")
_PROMPT = "a photo of "
_MAX_ASPECT = 16


def available() -> bool:
    """Whether the `deep` extra is installed."""
    return all(map(find_spec, _NEEDS))


def identify(name: str) -> Model:
    """Fetch `dinov2`, `siglip`, a hub name or a folder, try it on a picture, and pin it."""
    _require_extra()
    name, revision = locate(name)
    network = _network(name, revision, None)
    return Model(name, revision, network.width(), network.has_text)


def embed_pictures(
    model: Model, pictures: Iterable[np.ndarray], threads: int = 1, gpu: str | None = None
) -> np.ndarray:
    """(n, width) float32 for (h, w, 3) uint8 RGB pictures, less their bars.

    Pictures are drawn a batch at a time. `gpu` is the address that Spark gives a task.
    """
    network = _network(model.name, model.revision, gpu)
    images, parts = map(_image, pictures), [np.empty((0, model.width), np.float32)]
    while batch := list(islice(images, network.batch)):
        parts.append(network.pictures(batch, threads))
    return np.concatenate(parts)


def embed_concepts(model: Model, phrases: Sequence[str], threads: int = 1) -> np.ndarray:
    """(n, width) float32 for "a photo of PHRASE": each a concept's name or its description."""
    if not model.has_text:
        raise InputError(
            f"{model.name} knows pictures but not words, so it cannot rank a concept by name. "
            "Add the view siglip, or give labels."
        )
    network = _network(model.name, model.revision, None)
    texts, parts = map(_prompt, phrases), [np.empty((0, model.width), np.float32)]
    while batch := list(islice(texts, network.batch)):
        parts.append(network.texts(batch, threads))
    return np.concatenate(parts)


def _require_extra() -> None:
    if not available():
        raise PlatformError(
            "A deep view needs the `deep` extra on the driver and on the executors. "
            "Run `pip install '.[deep]'` in klnp-spark's folder, or use the papers' views."
        )


@lru_cache(maxsize=4)
def _network(name: str, revision: str, gpu: str | None) -> Network:
    """Spark reuses its Python workers, so a model is loaded once for many tasks."""
    _require_extra()
    confirm(name, revision)
    from klnp_spark.media.network import Network

    return Network(name, revision, gpu)


def _image(picture: np.ndarray) -> Image.Image:
    image = Image.fromarray(crop_bars(picture))
    # Models scale the short side up, which would make gigabytes of a thin strip.
    longest = _MAX_ASPECT * min(image.size)
    return image.resize((min(image.width, longest), min(image.height, longest)))


def _prompt(phrase: str) -> str:
    # SigLIP's tokeniser deletes punctuation, which would run Boat_Ship or Boat/Ship together.
    words = " ".join(phrase.lower().replace("_", " ").replace("/", " ").split())
    return _PROMPT + words.removeprefix(_PROMPT)
