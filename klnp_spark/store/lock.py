"""One writer at a time. A second is refused, and a dead writer's lock lapses."""

import fcntl
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from klnp_spark.errors import ArchiveError
from klnp_spark.store.files import LocalLocation, Location

LOCK_NAME = "writer.lock"
LEASE_SECONDS = 60.0


def writer_lock(root: Location) -> AbstractContextManager[Callable[[], None]]:
    """Hold the archive. Call the value before publishing: it raises if the lock was lost."""
    return _flock(root) if isinstance(root, LocalLocation) else _lease(root)


def _refusal(root: Location) -> ArchiveError:
    return ArchiveError(f"Another run is writing to {root}. Try again when it has finished.")


@contextmanager
def _flock(root: LocalLocation) -> Iterator[Callable[[], None]]:
    """The kernel releases this lock when its process dies."""
    root.path.mkdir(parents=True, exist_ok=True)
    with (root.path / LOCK_NAME).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _refusal(root) from None
        yield lambda: None


@contextmanager
def _lease(root: Location) -> Iterator[Callable[[], None]]:
    """Each contender keeps a file fresh, and may write only while it sees no other fresh one.

    This needs only consistent listings, which object stores have, and no atomic create or rename.
    """
    folder, name = root / LOCK_NAME, uuid.uuid4().hex
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE_SECONDS / 12):
            with suppress(OSError):
                if (folder / name).stat() is None:
                    return
                (folder / name).write(b"", replace=True)

    def confirm() -> None:
        if (folder / name).stat() is None:
            raise ArchiveError(f"This run stalled and another took over {root}. Run it again.")

    (folder / name).write(b"")
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        _outwait_others(root, name)
        yield confirm
    finally:
        done.set()
        renewer.join()
        (folder / name).delete()


def _outwait_others(root: Location, name: str) -> None:
    """Delete leases that have lapsed, by the file system's own clock. Refuse if one is renewed."""
    first_seen: dict[str, float] = {}
    while True:
        leases = {entry.name: entry.modified for entry in (root / LOCK_NAME).entries()}
        now = leases.pop(name, None)
        if now is None:
            raise _refusal(root)
        if not leases:
            return
        for other, renewed in leases.items():
            if renewed > first_seen.setdefault(other, renewed):
                raise _refusal(root)
            if now - renewed > LEASE_SECONDS:
                (root / LOCK_NAME / other).delete()
        time.sleep(LEASE_SECONDS / 60)
