"""Still pictures: read with Pillow as a viewer would show them, and written as thumbnails."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from klnp_spark.errors import InputError

Source = str | os.PathLike[str] | IO[bytes]

MAX_PIXELS = 250_000_000  # above the largest phone sensors, and 1 GB once decoded
KEPT_PIXELS = 640 * 480  # an area and not a side, so that a panorama keeps enough height
SHORTER_SIDE = 256  # of a keyframe
LONGER_SIDE = 2048  # a damaged header can claim any pixel shape

# Left to itself, Pillow takes MPEG video for a picture, and hands EPS files to Ghostscript.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "AVIF", "HEIF", "JPEG2000", "PPM", "PSD")
# Other files with several frames hold pages, layers or previews, or (WebP) have no video decoder.
_ANIMATED = ("GIF", "PNG", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener(decode_threads=1)
# Pillow's own limit is lower than ours, and can only be set for the whole process.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)


def is_still(source: Source) -> bool:
    """Whether the header, whatever the extension, is a still picture's. A stream is rewound."""
    try:
        with _opened(source) as image:
            return not (image.format in _ANIMATED and getattr(image, "is_animated", False))
    except Image.DecompressionBombError:
        return True
    except Exception:  # Pillow's parsers raise errors of many kinds
        return False


def read_picture(source: Source, name: str | None = None) -> np.ndarray:
    """(h, w, 3) uint8 sRGB, upright, shrunk to KEPT_PIXELS at most. Errors call it `name`."""
    try:
        with _opened(source) as image:
            return _decode(image)
    except Image.DecompressionBombError:
        fault = f"has over {MAX_PIXELS // 10**6} million pixels. Scale it down"
    except UnidentifiedImageError:
        fault = f"is not a picture in a known format. Save it as one of {', '.join(_FORMATS)}"
    except EOFError:
        fault = "is empty or cut short. Copy it again"
    except Exception as error:
        unreadable = isinstance(error, OSError) and error.strerror
        fault = (
            f"cannot be read: {unreadable}. Check its path and permissions"
            if unreadable
            else f"is damaged or cut short ({error}). Copy it again"
        )
    raise InputError(f"{name or source} {fault}.")


def thumbnail(picture: np.ndarray, side: int = 320) -> bytes:
    """A JPEG of an (h, w, 3) uint8 picture that fits in a square of `side` pixels."""
    image, stream = Image.fromarray(picture), io.BytesIO()
    image.thumbnail((side, side))
    image.save(stream, "JPEG", quality=80)
    return stream.getvalue()


def keyframe(picture: np.ndarray) -> bytes:
    """The JPEG that an archive keeps, from which thumbnails and deep views are made."""
    image, stream = Image.fromarray(picture), io.BytesIO()
    if (scale := min(SHORTER_SIDE / min(image.size), LONGER_SIDE / max(image.size))) < 1:
        width, height = (max(1, round(side * scale)) for side in image.size)
        image = image.resize((width, height), Image.Resampling.BICUBIC)
    image.save(stream, "JPEG", quality=90)
    return stream.getvalue()


def read_keyframe(jpeg: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(jpeg), formats=["JPEG"]))


@contextmanager
def _opened(source: Source) -> Iterator[Image.Image]:
    with ExitStack() as stack:
        # Pillow warns of broken tags, which do the pixels no harm.
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if isinstance(source, str | os.PathLike):
            source = stack.enter_context(open(source, "rb"))
        stack.callback(source.seek, 0)
        source.seek(0)
        if not source.read(1):
            raise EOFError
        image = stack.enter_context(Image.open(source, formats=_FORMATS))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image


def _decode(image: Image.Image) -> np.ndarray:
    image.draft(None, _kept_size(image))  # a JPEG then decodes at up to an eighth of its size
    image.load()
    # Read after loading, since Pillow turns a TIFF itself and then drops the tag.
    turn, profile = _turn(image), image.info.get("icc_profile")
    image = _opaque_bytes(image)
    if image.width * image.height > KEPT_PIXELS:
        image = image.resize(_kept_size(image), Image.Resampling.BICUBIC, reducing_gap=2)
    if profile and (to_srgb := _to_srgb(profile, image.mode)):
        image = to_srgb.apply(image)
    return np.asarray((image if turn is None else image.transpose(turn)).convert("RGB"))


def _kept_size(image: Image.Image) -> tuple[int, int]:
    scale = min(1, (KEPT_PIXELS / (image.width * image.height)) ** 0.5)
    width, height = (min(max(1, int(side * scale)), KEPT_PIXELS) for side in image.size)
    return width, height


def _turn(image: Image.Image) -> Image.Transpose | None:
    # `exif_transpose` also rewrites the other tags, and fails if any of them is broken.
    with suppress(Exception):
        return _UPRIGHT.get(image.getexif()[ExifTags.Base.Orientation])
    return None


def _opaque_bytes(image: Image.Image) -> Image.Image:
    """The picture in mode L, RGB or CMYK, with white behind whatever is transparent."""
    if image.mode[0] in "IF":
        # Pillow would clip deep greys at 255, where they need scaling.
        levels = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
        levels *= 255 / max(levels.max(), 1 if image.mode == "F" else 65535)
        return Image.fromarray(levels.round(out=levels).clip(0, out=levels).astype(np.uint8))
    if image.has_transparency_data:
        image, page = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        page.paste(image, mask=image)
        return page
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


@lru_cache(maxsize=8)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where the profile is broken or is for another mode, as viewers then ignore it too."""
    with suppress(ImageCms.PyCMSError):
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    return None
