"""Bars are cropped, and darkness that belongs to the scene is not."""

import io

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from klnp_spark.media.bars import crop_bars
from klnp_spark.media.views import WIDTHS, describe

PHOTO = load_sample_image("china.jpg")[:320:2, ::2]  # 160 × 320


def boxed(picture, rows=0, columns=0, level=0):
    return np.pad(picture, ((rows, rows), (columns, columns), (0, 0)), constant_values=level)


def night():
    """Stars and a moon over a skyline of lit windows, and dark ground."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:160, :320]
    lit = (rng.random(y.shape) < 0.002) | (np.hypot(y - 25, x - 60) < 14)
    lit |= (y > rng.integers(70, 120, 20).repeat(16)) & (y < 125) & (rng.random(y.shape) < 0.6)
    return np.where(lit[:, :, None], 230, rng.integers(0, 14, (160, 320, 3))).astype(np.uint8)


@pytest.mark.parametrize("level", [0, 16])
@pytest.mark.parametrize(("rows", "columns"), [(0, 0), (40, 0), (0, 53), (30, 345), (170, 20)])
def test_bars_are_cropped_exactly(rows, columns, level):
    assert np.array_equal(crop_bars(boxed(PHOTO, rows, columns, level)), PHOTO)


def test_every_view_ignores_bars():
    plain, twin = describe(PHOTO, WIDTHS), describe(boxed(PHOTO, 40), WIDTHS)
    assert all(np.array_equal(plain[name], twin[name]) for name in WIDTHS)


@pytest.mark.parametrize("quality", [20, 50, 90])
def test_scaled_and_compressed_bars(quality):
    stream = io.BytesIO()
    Image.fromarray(boxed(PHOTO, 43)).resize((280, 215)).save(stream, "JPEG", quality=quality)
    height, width, _ = crop_bars(np.asarray(Image.open(stream))).shape
    assert width == 280 and height == pytest.approx(140, abs=2)


def test_a_subtitle_in_a_bar():
    picture = boxed(PHOTO, 40)
    picture[215:228, 60:260][:, np.arange(200) % 7 < 3] = 255
    assert np.array_equal(crop_bars(picture), PHOTO)


def test_a_dark_sky_that_runs_into_a_bar_is_kept():
    dusk = PHOTO.copy()
    dusk[:70] = 3
    assert np.array_equal(crop_bars(boxed(dusk, 40)), dusk)


def test_night_scenes_stay_whole():
    y, x = np.mgrid[:160, :320]
    moon = np.where(np.hypot(y - 80, x - 160)[:, :, None] < 70, PHOTO, 0)
    horizon = np.where((y >= 50)[:, :, None], PHOTO, 0)
    glow = (PHOTO * np.exp(-(((y - 80) / 30) ** 2) - ((x - 160) / 70) ** 2)[:, :, None]).astype("B")
    for scene in night(), moon, horizon, np.zeros_like(PHOTO):
        assert crop_bars(scene).shape == scene.shape
    assert crop_bars(glow).shape == glow.shape
