"""The papers' views, on pictures whose values are known and against plain NumPy twins."""

import colorsys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.datasets import load_sample_images

from klnp_spark.errors import InputError
from klnp_spark.media.views import WIDTHS, describe

PHOTOS = load_sample_images().images
WEIGHTS = np.array([[0.01, 0.125, 0.05], [0.1, 0.28, 0.11], [0.1, 0.28, 0.11]])
Y, X = np.mgrid[:120, :120]
DARK, DARK_L, WHITE_L = 119, 50.03, 100.0  # a grey level, and the published L* of it and of white


def view(picture, name):
    return describe(picture, [name])[name]


def flat(colour):
    return np.full((120, 120, 3), colour, np.uint8)


def two_tone(mask, on=255, off=DARK):
    return np.where(mask[:, :, None], flat(on), flat(off))


def resized(picture, width, height):
    return np.asarray(Image.fromarray(picture).resize((width, height), Image.Resampling.LANCZOS))


def unstress(values, axis, gain):
    return values + (1 / gain - 1) * values.mean(axis, keepdims=True)


def plain_moments(picture):
    """The view with its balancing undone, as docs/views.md defines it."""
    tamed = unstress(view(picture, "colour_moments").reshape(5, 5, 3, 3), 1, 2) / WEIGHTS
    knee = np.array([4, 1, 1])
    plain = np.sign(tamed) * ((np.abs(tamed) + np.sqrt(knee)) ** 2 - knee)
    plain[:, :, 0, 0] = tamed[:, :, 0, 0]
    return plain


def plain_edges(picture):
    return (
        unstress(unstress(view(picture, "edge_layout").reshape(5, 5, 3), (0, 1), 1.7), 2, 0.5) ** 2
    )


def plain_correlogram(picture):
    return unstress(view(picture, "correlogram").reshape(4, 36), 0, 1 / 3)


def plain_wavelet(picture):
    bands = view(picture, "wavelet_texture").reshape(10, 2)
    return np.vstack([np.expm1(unstress(bands[:9], (0, 1), 0.3)) / 10, (bands[9] / 0.3) ** 2])


def lab(picture):
    level = picture / 255
    linear = np.where(level > 0.04045, ((level + 0.055) / 1.055) ** 2.4, level / 12.92)
    matrix = [[0.4124, 0.2126, 0.0193], [0.3576, 0.7152, 0.1192], [0.1805, 0.0722, 0.9505]]
    xyz = linear @ matrix / [0.9505, 1, 1.089]
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).transpose(2, 0, 1)
    return np.dstack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def cells(values):
    """(5, 5, channels, pixels)"""
    return values.reshape(5, 24, 5, 24, -1).transpose(0, 2, 4, 1, 3).reshape(5, 5, -1, 576)


def hsv_colour(pixel):
    hue, saturation, value = colorsys.rgb_to_hsv(*((level // 4 * 4 + 1.5) / 255 for level in pixel))
    if value < 0.12:
        return 0
    if saturation < 0.1:
        return 1 + int((value - 0.12) / 0.88 * 7)
    band = sum(round(hue * 360, 6) > end for end in (20, 40, 60, 90, 170, 215, 300)) % 7
    return 8 + 4 * band + 2 * (saturation > 0.35) + (value > 0.45)


@pytest.mark.parametrize(
    ("colour", "published"),
    [
        ((255, 0, 0), (53.24, 80.09, 67.20)),
        ((0, 0, 255), (32.30, 79.19, -107.86)),
        ((255, 255, 255), (100, 0, 0)),
        ((0, 0, 0), (0, 0, 0)),
    ],
)
def test_a_flat_colour_has_its_lab_values_and_no_spread(colour, published):
    expected = np.zeros((5, 5, 3, 3))
    expected[..., 0] = published
    assert_allclose(plain_moments(flat(colour)), expected, atol=0.06)


def test_moments_of_one_cell_that_is_a_quarter_white():
    moments = plain_moments(two_tone((Y // 24 == 1) & (X >= 72) & (X < 78)))
    step, expected = WHITE_L - DARK_L, np.zeros((5, 5, 3, 3))
    variance, third = step**2 * 3 / 16, step**3 * 3 / 32
    expected[:, :, 0, 0] = DARK_L
    expected[1, 3, 0] = DARK_L + step / 4, variance**0.5, third / (variance + 1)
    assert_allclose(moments, expected, atol=0.02)


def test_an_edge_counts_in_its_own_cells_and_direction():
    expected = np.zeros((5, 5, 3))
    expected[1, 1:4, 0] = (WHITE_L - DARK_L) * 2 / 24  # two lines of pixels see the step
    assert_allclose(plain_edges(two_tone(Y >= 36))[:, 1:4], expected[:, 1:4], atol=0.01)
    upright = expected.transpose(1, 0, 2)[:, :, [1, 0, 2]]
    assert_allclose(plain_edges(two_tone(X >= 36))[1:4], upright[1:4], atol=0.01)
    slanted = plain_edges(two_tone(X > Y))
    assert slanted[2, 2, 2] > 5
    assert_allclose([*slanted[2, 2, :2], *slanted[0, 4]], 0, atol=1e-6)


def test_correlogram_of_a_flat_colour_and_of_stripes():
    red, blue, expected = 11, 35, np.zeros((4, 36))
    expected[:, red] = 1
    assert_allclose(plain_correlogram(flat((255, 0, 0))), expected, atol=1e-6)
    # At odd distances, one-pixel stripes match down and never across.
    expected[:, [red, blue]] = 0.25**0.75 / 0.5**0.5
    stripes = two_tone(X % 2 == 0, (255, 0, 0), (0, 0, 255))
    assert_allclose(plain_correlogram(stripes), expected, atol=1e-6)


def test_histogram_of_two_colours():
    values = view(two_tone(X < 15, (255, 60, 0), (55, 60, 160)), "colour_histogram")
    shares = np.zeros((5, 5, 5))
    shares[4, 1, 0], shares[1, 1, 3] = 1 / 8, 7 / 8
    assert_allclose(values[:125] ** 3, shares.ravel(), atol=1e-6)
    assert_allclose(values[125:] * 255, [80, 60, 140, 25 * 7**0.5, 0, 20 * 7**0.5], atol=1e-4)


@pytest.mark.parametrize(
    ("mask", "band"), [(Y % 2, 0), (X // 2 % 2, 4), ((X // 4 + Y // 4) % 2, 8)]
)
def test_a_pattern_falls_in_one_wavelet_band(mask, band):
    expected = np.zeros((10, 2))
    expected[band, 0], expected[9, 0] = (WHITE_L - DARK_L) / 2, (WHITE_L + DARK_L) / 2
    assert_allclose(plain_wavelet(two_tone(mask == 1)), expected, atol=0.01)


@pytest.mark.parametrize("source", range(3))
def test_views_match_their_numpy_twins(source):
    noise = np.random.default_rng(0).integers(0, 256, (120, 120, 3), np.uint8)
    picture = resized([*PHOTOS, noise][source], 120, 120)
    lightness = lab(picture)[:, :, 0]

    values = cells(lab(picture))
    centred = values - values.mean(3, keepdims=True)
    moments = [values.mean(3), values.std(3), (centred**3).mean(3) / (values.var(3) + 1)]
    assert_allclose(plain_moments(picture), np.stack(moments, 3), atol=0.03)

    down, across = (2 * np.pad(np.abs(g[4:-4, 4:-4]), 4) for g in np.gradient(lightness))
    angle = np.degrees(np.arctan2(down, across))
    direction = np.dstack([angle > 67.5, angle < 22.5, (angle >= 22.5) & (angle <= 67.5)])
    edges = cells(direction * np.hypot(down, across)[:, :, None]).mean(3)
    # A pixel on the bound between two directions may fall either way.
    assert_allclose(plain_edges(picture), edges, atol=0.15)
    assert_allclose(plain_edges(picture).sum(2), edges.sum(2), atol=0.005)

    has = np.eye(36, dtype=bool)[[[hsv_colour(p) for p in line] for line in picture.tolist()]]
    pairs = [
        ((has[d:] & has[:-d]).mean((0, 1)) + (has[:, d:] & has[:, :-d]).mean((0, 1))) / 2
        for d in (1, 3, 9, 27)
    ]
    clinging = np.power(pairs, 0.75) / np.sqrt(has.mean((0, 1)) + 1e-30)
    assert_allclose(plain_correlogram(picture), clinging, atol=1e-6)

    pixels = picture.reshape(-1, 3)
    shares = np.histogramdd(pixels, bins=5, range=[(0, 256)] * 3)[0].ravel() / len(pixels)
    histogram = [*np.cbrt(shares), *pixels.mean(0) / 255, *pixels.std(0) / 255]
    assert_allclose(view(picture, "colour_histogram"), histogram, atol=1e-6)

    bands = []
    for size in (2, 4, 8):
        blocks = lightness[4:-4, 4:-4].reshape(112 // size, size, -1, size)
        mean, step = np.full(size, 1 / size), np.repeat([1 / size, -1 / size], size // 2)
        for rows, columns in (step, mean), (mean, step), (step, step):
            bands.append(np.abs(np.einsum("iyjx,y,x->ij", blocks, rows, columns)))
    bands.append(blocks.mean((1, 3)))
    assert_allclose(plain_wavelet(picture), [(b.mean(), b.std()) for b in bands], atol=0.005)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([1, 30, 256]), st.booleans())
def test_any_size_gives_finite_vectors_of_the_papers_widths(height, width, levels, strided):
    picture = np.random.default_rng(0).integers(0, levels, (height, width, 3), np.uint8)
    vectors = describe(picture[::-1, :, ::-1] if strided else picture, WIDTHS)
    assert [vector.shape for vector in vectors.values()] == [(225,), (75,), (144,), (131,), (20,)]
    assert all(v.dtype == np.float32 and np.isfinite(v).all() for v in vectors.values())


def test_one_pixel_is_a_flat_picture():
    for name in WIDTHS:
        assert_allclose(view(flat((9, 90, 200))[:1, :1], name), view(flat((9, 90, 200)), name))


@pytest.mark.parametrize("size", [(320, 214), (480, 427), (1920, 1281)])
def test_resolution_and_pixel_shape_hardly_matter(size):
    plain, other, twin = (describe(p, WIDTHS) for p in (*PHOTOS, resized(PHOTOS[0], *size)))
    for name in WIDTHS:
        near, far = (np.linalg.norm(each[name] - plain[name]) for each in (twin, other))
        assert near < far / 15, name


def test_an_unknown_view_is_named():
    with pytest.raises(InputError, match="Did you mean 'colour_moments'"):
        describe(flat(0), ["color_moments"])
