"""Small-file access from the driver, to a local path with no JVM or to any Hadoop URI."""

import io
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, cast

from klnp_spark.errors import InputError


class Entry(NamedTuple):
    name: str
    folder: bool
    size: int
    modified: float  # seconds, by the file system's clock


class Location(Protocol):
    """A file or folder. Failures are OSError, whatever the file system. Nothing is renamed."""

    @property
    def uri(self) -> str:
        """The location as Spark takes it."""

    def __truediv__(self, name: str) -> Location: ...

    def stat(self) -> Entry | None:
        """None if nothing is there."""

    def entries(self) -> list[Entry]:
        """A folder's contents by name, or nothing if it does not exist."""

    def open(self) -> BinaryIO:
        """A seekable reader."""

    def write(self, data: bytes, replace: bool = False) -> None:
        """Write durably, making parents. FileExistsError unless `replace`."""

    def delete(self) -> None:
        """Remove a file or a whole folder, if it is there."""

    @property
    def parent(self) -> Location: ...

    def files(self) -> list[Location]:
        """As `user_files`."""
        return [file for file, _ in user_files(self)]

    def siblings(self, suffix: str) -> list[Location]:
        """The files beside this one whose names end with `suffix`, in any letter case."""
        names = (entry.name for entry in self.parent.entries() if not entry.folder)
        return [self.parent / n for n in names if n.lower().endswith(suffix) and n[0] != "."]


def locate(path: str | os.PathLike[str], spark: Callable[[], Any]) -> Location:
    """The location of a local path or a URI. Only a URI makes this call `spark` for a session."""
    text = re.sub(r"^file:(//(localhost)?(?=/))?", "", os.fspath(path))
    if re.match(r"[a-zA-Z][\w+.-]+:/", text):
        return HadoopLocation(spark(), text.rstrip("/"))
    return LocalLocation(Path(text).expanduser().absolute())


def read_bytes(location: Location) -> bytes:
    with location.open() as file:
        return file.read()


def user_files(location: Location) -> list[tuple[Location, Entry]]:
    """The file that a user named, or those below their folder, less such files as _SUCCESS."""

    def walk(place: Location, entry: Entry) -> Iterator[tuple[Location, Entry]]:
        if not entry.folder:
            yield place, entry
            return
        for child in place.entries():
            if not child.name.startswith((".", "_")):
                yield from walk(place / child.name, child)

    try:
        entry = location.stat()
        files = list(walk(location, entry)) if entry else []
    except OSError as error:
        raise InputError(f"{location} cannot be read: {error.strerror}.") from None
    if not files:
        fault = "the folder has no files" if entry else "there is no such file or folder"
        raise InputError(f"{location}: {fault}.")
    return files


class LocalLocation(Location):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def uri(self) -> str:
        return f"file:{self.path}"  # Hadoop paths are not percent-encoded

    def __truediv__(self, name: str) -> LocalLocation:
        return LocalLocation(self.path / name)

    @property
    def parent(self) -> LocalLocation:
        return LocalLocation(self.path.parent)

    def stat(self) -> Entry | None:
        try:
            status = self.path.stat()
        except FileNotFoundError, NotADirectoryError:
            return None
        return Entry(self.path.name, self.path.is_dir(), status.st_size, status.st_mtime)

    def entries(self) -> list[Entry]:
        try:
            names = sorted(os.listdir(self.path))
        except FileNotFoundError, NotADirectoryError:
            return []
        return [entry for name in names if (entry := (self / name).stat())]

    def open(self) -> BinaryIO:
        return self.path.open("rb")

    def write(self, data: bytes, replace: bool = False) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("wb" if replace else "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            if self.path.is_dir():
                shutil.rmtree(self.path)
            else:
                self.path.unlink()


@contextmanager
def _as_os_errors() -> Iterator[None]:
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException

    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        cause = str(getattr(error, "java_exception", error)).partition("\n")[0]
        if "FileNotFoundException" in cause:
            raise FileNotFoundError(2, cause) from None
        if "FileAlreadyExistsException" in cause:
            raise FileExistsError(17, cause) from None
        raise OSError(5, cause) from None


class HadoopLocation(Location):
    """Goes through the session's JVM, so it has Spark's own connectors and credentials."""

    def __init__(self, spark: Any, uri: str, system: Any = None) -> None:
        self._spark, self._uri = spark, uri
        with _as_os_errors():
            self._path = spark._jvm.org.apache.hadoop.fs.Path(uri)
            self._system = system or self._path.getFileSystem(
                spark._jsparkSession.sessionState().newHadoopConf()
            )

    def __str__(self) -> str:
        return self.uri

    @property
    def uri(self) -> str:
        return self._uri

    @property
    def parent(self) -> HadoopLocation:
        return HadoopLocation(self._spark, self._path.getParent().toString(), self._system)

    def __truediv__(self, name: str) -> HadoopLocation:
        return HadoopLocation(self._spark, f"{self.uri}/{name}", self._system)

    def stat(self) -> Entry | None:
        with suppress(FileNotFoundError), _as_os_errors():
            return _entry(self._system.getFileStatus(self._path))
        return None

    def entries(self) -> list[Entry]:
        with suppress(FileNotFoundError), _as_os_errors():
            return sorted(map(_entry, self._system.listStatus(self._path)))
        return []

    def open(self) -> BinaryIO:
        with _as_os_errors():
            size = self._system.getFileStatus(self._path).getLen()
            return cast(BinaryIO, io.BufferedReader(_Reader(self._system.open(self._path), size)))

    def write(self, data: bytes, replace: bool = False) -> None:
        with _as_os_errors():
            stream = self._system.create(self._path, replace)
            try:
                for start in range(0, len(data), _Reader.CHUNK):
                    stream.write(data[start : start + _Reader.CHUNK])
            finally:
                stream.close()

    def delete(self) -> None:
        with _as_os_errors():
            self._system.delete(self._path, True)


def _entry(status: Any) -> Entry:
    name = status.getPath().getName()
    return Entry(name, status.isDirectory(), status.getLen(), status.getModificationTime() / 1000)


class _Reader(io.RawIOBase):
    CHUNK = 4 * 2**20

    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._size, self._position = stream, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self._size - self._position, self.CHUNK)
        if wanted <= 0:
            return 0
        with _as_os_errors():
            self._stream.seek(self._position)
            data = self._stream.readNBytes(wanted)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()
