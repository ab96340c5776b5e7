"""Image files as cameras, scanners and editors save them, against their plain RGB twins."""

import io
import struct
import zlib

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms
from sklearn.datasets import load_sample_images

from klnp_spark.errors import InputError
from klnp_spark.media.pictures import KEPT_PIXELS, is_still, read_picture, thumbnail
from klnp_spark.media.views import WIDTHS, describe

PHOTO, OTHER = (Image.fromarray(p).resize((240, 160)) for p in load_sample_images().images)
RGB, GREY = np.asarray(PHOTO), np.asarray(PHOTO.convert("L"))
# How a camera stores the scene under each EXIF orientation.
STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


def saved(image, kind, **options):
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        stream, kind, **options
    )
    stream.seek(0)
    return stream


def exif(*entries):
    """Entries are (tag, type, count, value), with no check that they make sense."""
    body = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + body + bytes(4)


def error(picture, twin=RGB):
    assert picture.dtype == np.uint8 and picture.shape == np.shape(twin)
    return np.abs(picture.astype(int) - twin).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation(kind, orientation):
    tags = Image.Exif()
    tags[274] = orientation
    assert error(read_picture(saved(STORED[orientation], kind, exif=tags))) < 7


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_a_phones_picture_is_turned_once(kind):
    stream = saved(STORED[6], kind, exif=exif((274, 3, 1, 6)), quality=80)
    assert is_still(stream) and error(read_picture(stream)) < 7


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("tags", "stored"),
    [
        (exif((274, 3, 1, 0)), 1),
        (exif((274, 3, 1, 99)), 1),
        (exif((274, 2, 3, 0x6261)), 1),
        (b"Exif\0\0rubbish, not a TIFF header", 1),
        (exif((274, 3, 1, 6), (282, 2, 3, 0x6261), (34665, 4, 1, 9999)), 6),
        (exif((274, 3, 1, 6), (305, 2, 500, 9999)), 6),
    ],
)
def test_bad_exif_tags(tags, stored):
    assert error(read_picture(saved(STORED[stored], "JPEG", exif=tags))) < 7


@pytest.mark.parametrize(
    ("kind", "levels"),
    [
        ("PNG", GREY),
        ("PNG", GREY.astype("<u2") * 257),
        ("PPM", GREY.astype("<u2") * 257),
        ("TIFF", (GREY.astype("u2") * 257).astype(">u2")),
        ("TIFF", GREY.astype("f4") / 255),
        ("JPEG2000", GREY.astype("<u2") * 257),
    ],
)
def test_grey_of_any_depth(kind, levels):
    assert error(read_picture(saved(levels, kind)), np.dstack([GREY] * 3)) == 0


@pytest.mark.parametrize(
    "twin",
    [
        "CMYK JPEG",
        "CMYK TIFF",
        "LAB TIFF",
        "RGBA PNG",
        "RGBA WEBP",
        "P PNG",
        "P GIF",
        "RGB BMP",
        "RGB AVIF",
    ],
)
def test_features_are_close_to_the_rgb_twins(twin):
    mode, kind = twin.split()
    image = PHOTO.quantize() if mode == "P" else PHOTO.convert(mode)
    stream = saved(image, kind, quality=95) if kind != "TIFF" else saved(image, kind)
    assert is_still(stream)
    picture = read_picture(stream)
    assert error(picture) < 4
    plain, read, other = (describe(np.asarray(p), WIDTHS) for p in (RGB, picture, OTHER))
    for name in WIDTHS:
        near, far = (np.linalg.norm(each[name] - plain[name]) for each in (read, other))
        assert near < far / 4, name


def test_white_shows_through_transparency():
    rgba = np.array([[[200, 0, 0, 255], [200, 0, 0, 51], [9, 9, 9, 0]]], np.uint8)
    assert read_picture(saved(rgba, "PNG")).tolist() == [[[200, 0, 0], [244, 204, 204], [255] * 3]]
    palette = Image.fromarray(rgba[:, :, :3]).quantize()
    stream = saved(palette, "GIF", transparency=palette.getpixel((2, 0)))
    assert read_picture(stream).tolist() == [[[200, 0, 0], [200, 0, 0], [255] * 3]]


def test_a_colour_profile_is_applied_and_a_broken_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    assert error(read_picture(saved(RGB[:, :, ::-1], "PNG", icc_profile=swapped))) < 1
    assert error(read_picture(saved(RGB, "PNG", icc_profile=b"broken"))) == 0
    assert error(read_picture(saved(PHOTO.convert("CMYK"), "TIFF", icc_profile=srgb))) == 0


def test_one_pixel_under_a_wrong_extension(tmp_path):
    path = tmp_path / "-dot.mp4"
    path.write_bytes(saved(RGB[:1, :1], "PNG").read())
    assert is_still(path) and is_still(str(path))
    assert error(read_picture(path), RGB[:1, :1]) == 0


@pytest.mark.parametrize("kind", ["JPEG", "BMP"])
def test_a_large_picture_is_shrunk(kind):
    large = PHOTO.resize((2400, 1600), Image.Resampling.BILINEAR)
    picture = read_picture(saved(large, kind))
    assert error(picture, np.asarray(large.resize((678, 452)))) < 2.5
    strip = read_picture(saved(Image.new("1", (400_000, 1), 1), "PNG"))
    assert strip.shape == (1, KEPT_PIXELS, 3) and strip.min() == 255


def png_header(width, height):
    chunks = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT"
    packed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(packed)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "still", "cause"),
    [
        (b"", False, "is empty"),
        (b"<html>Not found</html>", False, "not a picture"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", False, "not a picture"),
        (saved(RGB, "JPEG").read(4000), True, "cut short"),
        (saved(RGB, "PNG").read(4000), True, "cut short"),
        (png_header(16_320, 12_240), True, "cut short"),  # a phone's 200 million are let in
        (png_header(16_000, 16_000), True, "over 250 million pixels"),
        (png_header(10**6, 10**6), True, "over 250 million pixels"),
        (None, False, "No such file"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, still, cause):
    path = tmp_path / "bad.jpg"
    if content is not None:
        path.write_bytes(content)
    assert is_still(path) == still
    with pytest.raises(InputError, match=rf"bad\.jpg .*{cause}"):
        read_picture(path)


SMALL = [saved(RGB[:24, :24], kind).read() for kind in ("JPEG", "PNG", "TIFF", "GIF", "WEBP")]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.sampled_from(SMALL), st.integers(0, 200), st.binary(min_size=1, max_size=2))
def test_damage_gives_a_picture_or_a_clear_error(content, at, junk):
    stream = io.BytesIO(content[:at] + junk + content[at + len(junk) :])
    try:
        picture = read_picture(stream, "a/b.jpg")
    except InputError as refusal:
        assert str(refusal).startswith("a/b.jpg ")
    else:
        assert picture.dtype == np.uint8 and picture.shape[2] == 3


def test_animations_and_video_are_not_still():
    for kind in "GIF", "PNG":
        stream = saved(PHOTO, kind, save_all=True, append_images=[OTHER])
        assert not is_still(stream) and stream.tell() == 0
    video = io.BytesIO()
    with av.open(video, "w", "mpeg1video") as file:
        track = file.add_stream("mpeg1video", 25, width=240, height=160)
        file.mux(track.encode(av.VideoFrame.from_ndarray(RGB, "rgb24")) + track.encode())
    assert Image.open(video).format == "MPEG" and not is_still(video)


@pytest.mark.parametrize("kind", ["TIFF", "MPO", "WEBP"])
def test_the_first_of_several_pages_is_read(kind):
    stream = saved(PHOTO, kind, save_all=True, append_images=[OTHER])
    assert is_still(stream) and error(read_picture(stream)) < 7


def test_a_thumbnail_fits_its_square_and_is_never_enlarged():
    small = Image.open(io.BytesIO(thumbnail(RGB, 120)))
    assert small.format == "JPEG"
    assert error(np.asarray(small), np.asarray(PHOTO.resize((120, 80)))) < 7
    assert Image.open(io.BytesIO(thumbnail(RGB[:1, :1]))).size == (1, 1)
