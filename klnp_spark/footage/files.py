"""A user's videos and images: finding them, and knowing them again after a move."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from klnp_spark.errors import InputError
from klnp_spark.formats.files import kind_of, read_start
from klnp_spark.media.content import content_digest
from klnp_spark.store.catalogue import File
from klnp_spark.store.files import Entry, LocalLocation, Location

Locate = Callable[[str], Location]

# Decoders go by content. Names only tell footage from tables, and a failure from a stray file.
_MEDIA = (
    "3g2|3gp|apng|asf|avi|avif|bmp|divx|dv|f4v|flv|gif|h264|h265|heic|heif|hevc|j2k|jfif|jp2|jpe|"
    "jpeg|jpg|m1v|m2t|m2ts|m2v|m4v|mjpeg|mjpg|mkv|mod|mov|mp4|mpeg|mpg|mts|mxf|ogv|pbm|pgm|png|"
    "pnm|ppm|psd|qt|rm|rmvb|tga|tif|tiff|ts|vob|webm|webp|wmv|y4m"
)
# People will look for these in the archive, so their absence is a failure and needs its reason.
_KIN = "aac|aiff|arw|braw|cr2|cr3|dng|dpx|exr|flac|jxl|m3u8|m4a|mp3|nef|ogg|opus|r3d|wav"
_WHOLE_PATH = re.compile(r"[/\\~]|\w+:[/\\]|\.\.[/\\]")
_CLASH = (
    "the archive has other footage as {!r}. If this is a new version, use `klnp add --replace`. "
    "If not, rename it or give the folder above"
)


def has_media_name(name: str, or_kin: bool = False) -> bool:
    extensions = f"{_MEDIA}|{_KIN}" if or_kin else _MEDIA
    return bool(re.fullmatch(extensions, posixpath.splitext(name)[1][1:].lower()))


def is_footage(location: Location, archive: Location) -> bool:
    """Whether a file or folder holds videos or images, and not tables."""
    first = None
    for file, entry in _walk(location, archive):
        if isinstance(entry, Entry):
            if has_media_name(entry.name):
                return True
            if not first and entry.size and not entry.name.startswith("_"):
                first = file
    try:
        if not first:
            return False
        with first.open() as stream:
            head = read_start(stream, 4096)
            utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))
            return b"\0" in head and not utf16 and kind_of(stream) == "csv"
    except Exception:  # the readers of tables say what is wrong with it
        return False


def list_files(location: Location, archive: Location) -> list[File]:
    """This file, or those below this folder but not in the archive. Hidden files are left out."""
    files, top = [], str(location)
    for file, entry in _walk(location, archive):
        path = str(file)
        name = path[len(top) :].lstrip("/") or posixpath.basename(path)
        source = os.fsencode(name).decode(errors="backslashreplace")
        if isinstance(entry, Entry):
            files.append(File(source, path, entry.size, entry.modified))
        else:
            files.append(File(source, path, -1, 0, reason=f"it cannot be read ({entry})"))
    if not files:
        raise InputError(f"{location}: there is no such file, or the folder has no files.")
    return files


def _walk(
    place: Location, archive: Location, entry: Entry | None = None, above: tuple[str, ...] = ()
) -> Iterator[tuple[Location, Entry | str]]:
    """Each file with its entry, or with the reason why it has none."""
    try:
        if not (entry := entry or place.stat()):
            return
        if not entry.folder:
            yield place, entry
            return
        if (real := _real(place)) in (*above, _real(archive)):
            return
        children = {child.name: child for child in place.entries()}
        names = os.listdir(place.path) if isinstance(place, LocalLocation) else children
    except OSError as error:
        yield place, error.strerror or str(error)
        return
    for name in sorted(name for name in names if not name.startswith(".")):
        if name in children:
            yield from _walk(place / name, archive, children[name], (*above, real))
        else:
            yield place / name, "it is a link to nothing"


def _real(place: Location) -> str:
    return os.path.realpath(place.path) if isinstance(place, LocalLocation) else place.uri


def digest_at(location: Location) -> str | None:
    try:
        with location.open() as stream:
            return content_digest(stream)
    except OSError:
        return None


class Meeting(NamedTuple):
    files: dict[str, File]  # the archive's, each where it is now
    known: list[str]  # the sources of those that were met again
    new: list[File]  # to be decoded


def meet(held: dict[str, File], found: list[File], locate: Locate, replace: bool) -> Meeting:
    """Tell the files that the archive has, perhaps under another path, from those that are new."""
    digest, paths = cache(lambda path: digest_at(locate(path))), {file.path for file in found}

    def is_gone(file: File) -> bool:
        return file.path not in paths and not exists(locate(file.path))

    def same(old: File, new: File) -> bool:
        untouched = (old.path, old.modified) == (new.path, new.modified)
        if new.size < 0:  # it cannot be read just now
            return old.path == new.path
        return old.size == new.size and (untouched or old.digest == digest(new.path))

    def is_forgotten(file: File) -> bool:
        """A failure that has been deleted from this folder, or a clash to judge again."""
        if file.scan or not found or not file.path.startswith(top):
            return False
        return is_gone(file) or (is_clash(file) and file.path in paths)

    top = found[0].path.rsplit("/", found[0].source.count("/") + 1)[0] + "/" if found else ""
    files = {source: file for source, file in held.items() if not is_forgotten(file)}
    by_path = {file.path: file for file in files.values()}
    known: dict[str, File] = {}
    strangers = []
    for new in found:
        olds = (by_path.get(new.path), files.get(new.source))
        if old := next((o for o in olds if o and o.source not in known and same(o, new)), None):
            known[old.source] = new
        else:
            strangers.append(new)
    # Uncompressed pictures are all of one size, so the digest is part of the key.
    missing = defaultdict[int, dict[str | None, list[File]]](dict)
    for old in files.values() if strangers else ():
        if old.source not in known:
            missing[old.size].setdefault(old.digest, []).append(old)
    fresh: dict[str, File] = {}
    for new in strangers:
        alike = missing[new.size].get(digest(new.path), ()) if missing[new.size] else ()
        renamed = (o for o in alike if o.source not in known)
        if old := next(filter(is_gone, renamed), None):
            known[old.source] = new
            continue
        old = by_path.get(new.path) or files.get(new.source)
        # A partial file that changes where it lies was most likely still being copied.
        if not old or not old.scan or replace or (old.status, old.path) == ("partial", new.path):
            new = new._replace(source=old.source) if old else new
            if new.source not in fresh and new.source not in known:
                fresh[new.source] = new
                continue
        name = os.fsencode(new.path).decode(errors="backslashreplace")
        files[name] = new._replace(source=name, reason=_CLASH.format((old or new).source))
    for source, new in known.items():
        files[source] = files[source]._replace(path=new.path, modified=new.modified)
    return Meeting(files, list(known), list(fresh.values()))


def is_clash(file: File) -> bool:
    """A file whose name is taken is listed under its whole path."""
    return file.reason.startswith(_CLASH.partition("{")[0])


def exists(location: Location) -> bool:
    try:
        return location.stat() is not None
    except OSError:
        return False


class Names:
    """Finds a file from what people call it: its source, its whole path, or the end of either."""

    def __init__(self, files: dict[str, File]) -> None:
        self._files = files
        self._by_name = defaultdict[str, list[tuple[str, str, File]]](list)
        for file in files.values():
            source, path = _spelling(file.source), _spelling(file.path)
            for name in {posixpath.basename(source), posixpath.basename(path)}:
                self._by_name[name] += [] if is_clash(file) else [(source, path, file)]

    def find(self, name: str, given_in: str) -> File | None:
        if name in self._files:
            return self._files[name]
        typed = _spelling(name.replace("\\", "/"))
        alike = self._by_name.get(posixpath.basename(typed), [])
        whole = [file for _, path, file in alike if path == typed]
        if exact := whole or [file for source, _, file in alike if source == typed]:
            return exact[0]
        found = [file for *names, file in alike if any(n.endswith(typed) for n in names)]
        if len(found) > 1:
            raise InputError(
                f"{given_in}: {name!r} could be {found[0].source!r} or {found[1].source!r}. "
                "Give its path below the input folder."
            )
        # A whole path may be from another machine, or from before the folder moved.
        for source, path, file in alike if not found and _WHOLE_PATH.match(name) else ():
            if typed.endswith(source) and not typed.startswith(path.removesuffix(source) + "/"):
                found.append(file)
        return max(found, key=lambda file: len(file.source), default=None)


def _spelling(path: str) -> str:
    """With one leading slash, and accents as they are typed and not as macOS stores them."""
    return "/" + unicodedata.normalize("NFC", posixpath.normpath(path)).lstrip("/")
