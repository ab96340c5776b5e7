"""The bounded sample of shots from which everything is learnt."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from klnp_spark.core.arrays import groups, uniform
from klnp_spark.labels import UNKNOWN

_FIT_SHOTS, _FIT_VALUES = 100_000, 2**25  # the most labelled shots, and numbers, behind a prior
_TRIAL_LABELS = 1500  # of one concept, in cross-validation
_QUICK_LABELS, _QUICK_CONCEPTS, _QUICK_MASKS = 320, 64, 12
_PILOT_SHOTS = 2000, 6000  # the least and the most


@dataclass(frozen=True)
class Draw:
    """Some shots of the archive. Label matrices are (shots, concepts) of 1, 0 and UNKNOWN."""

    shot: np.ndarray  # ascending numbers
    labels: np.ndarray
    pilot: np.ndarray  # the rows on which choices are tried
    trial: np.ndarray  # the labels that they are tried with, for those rows
    chance: np.ndarray  # that each of those labels had of being drawn
    among: int  # the archive's shots


def mask_numbers(labels: np.ndarray) -> np.ndarray:
    """A number for each concept, shared by those that are labelled on the same shots."""
    known, seen = np.packbits(labels.T != UNKNOWN, axis=1), dict[bytes, int]()
    return np.array([seen.setdefault(column.tobytes(), len(seen)) for column in known], int)


def masks(labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows and the columns of each set of concepts that are labelled on the same shots."""
    for _, columns in groups(mask_numbers(labels)):
        if len(rows := np.flatnonzero(labels[:, columns[0]] != UNKNOWN)):
            yield rows, columns


def chances(labels: np.ndarray, most: float) -> np.ndarray:
    """For each row, a chance of being drawn that gives about `most` rows and spares rare labels."""
    if len(labels) <= most:
        return np.ones(len(labels))
    wanted, spared = max(most / 2 / labels.shape[1], 2), np.zeros(len(labels))
    for column in labels.T:
        rare = min((np.flatnonzero(column == label) for label in (1, 0)), key=len)
        spared[rare] = np.maximum(spared[rare], min(wanted, most / 8) / max(len(rare), 1))
    return np.clip(spared, max(most - np.minimum(spared, 1).sum(), most / 4) / len(labels), 1)


def thinned(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A few hundred rows, some columns and their labels, for a quick first trial."""
    lots, rows, columns = uniform(np.arange(len(labels))), np.empty(0, int), np.empty(0, int)
    kept = np.full(labels.shape, UNKNOWN, np.int8)
    for own, concepts in sorted(masks(labels), key=lambda mask: -len(mask[0]))[:_QUICK_MASKS]:
        concepts = concepts[:: -(-len(concepts) // _QUICK_CONCEPTS)]
        own = own[lots[own] < chances(labels[np.ix_(own, concepts)], _QUICK_LABELS)]
        if len(rows) and len(np.union1d(rows, own)) > 2 * _QUICK_LABELS:
            break
        kept[np.ix_(own, concepts)] = labels[np.ix_(own, concepts)]
        rows, columns = np.union1d(rows, own), np.union1d(columns, concepts)
    return rows, columns, kept[np.ix_(rows, columns)]


def draw(shot: np.ndarray, labels: np.ndarray, count: int, width: int, fit: bool) -> Draw:
    """From `count` shots of `width` numbers, of which those numbered `shot` have `labels`.

    The pilot has the archive's share of labelled shots, as nearly as its size allows. If a prior
    is to be `fit`, more labelled shots are drawn for that.
    """
    lots = uniform(shot + 2**41)
    chance = _trial_chances(labels, lots)
    tried = lots[:, None] < chance
    inside = shot[tried.any(axis=1)]
    size = int(np.clip(count * len(inside) / max(len(shot), 1), *_PILOT_SHOTS))
    size = _PILOT_SHOTS[1] if not len(shot) else size
    others = np.random.default_rng(0).choice(count, min(size, count), replace=False)
    others = others[~np.isin(others, inside)][: max(size - len(inside), size // 4)]
    pilot = np.union1d(inside, others)
    chosen = pilot
    if fit:
        most = min(_FIT_SHOTS, max(_FIT_VALUES // (width + 2 * labels.shape[1]), 4096))
        chosen = np.union1d(pilot, shot[lots < chances(labels, most)])

    def aligned(values: np.ndarray, shots: np.ndarray, missing: int) -> np.ndarray:
        out = np.full((len(shots), labels.shape[1]), missing, values.dtype)
        out[np.isin(shots, shot)] = values[np.isin(shot, shots)]
        return out

    trial = aligned(np.where(tried, labels, np.int8(UNKNOWN)), pilot, UNKNOWN)
    rows = np.searchsorted(chosen, pilot)
    given = aligned(labels, chosen, UNKNOWN)
    return Draw(chosen, given, rows, trial, aligned(chance, pilot, 0), count)


def _trial_chances(labels: np.ndarray, lots: np.ndarray) -> np.ndarray:
    """Each mask costs the cube of its labels, so the more masks there are, the fewer each keeps."""
    parts, chance = list(masks(labels)), np.zeros(labels.shape, np.float32)
    most = _TRIAL_LABELS / max(len(parts), 1) ** (1 / 3)
    while True:
        for rows, columns in parts:
            chance[np.ix_(rows, columns)] = chances(labels[np.ix_(rows, columns)], most)[:, None]
        if most < 16 or (lots[:, None] < chance).any(axis=1).sum() <= _PILOT_SHOTS[1]:
            return chance
        most /= 2
