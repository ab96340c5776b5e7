"""The one way that kernels are compiled, and where the compiled code is kept."""

import fcntl
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba import extending
from numba.core.compiler_lock import global_compiler_lock

# Reordering sums lets loops vectorise. Infinity keeps its meaning, unlike under full fastmath.
_FAST_MATH = {"reassoc", "contract", "nsz"}
_OPTIONS: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy"}
_OPTIONS |= {"cache": True, "nogil": True, "no_cfunc_wrapper": True}


def _ensure_cache_home() -> None:
    """Give numba a cache when the package is zipped or read-only and so is the home folder."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    try:
        home.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home).close()
    except OSError:
        spare = Path(tempfile.gettempdir(), f"klnp-cache-{os.getuid()}")
        spare.mkdir(mode=0o700, exist_ok=True)
        # The cache holds code, so a folder that another user made is never used.
        ours = spare.lstat().st_uid == os.getuid()
        os.environ["XDG_CACHE_HOME"] = str(spare) if ours else tempfile.mkdtemp(prefix="klnp-")


_ensure_cache_home()


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, for one thread: Spark supplies the parallelism.

    Processes take turns at each kernel. So each form is compiled once, and two forms never race
    for one file of numba's cache, which would leave it with the wrong code for good.
    """
    dispatcher: Any = numba.njit(function, **_OPTIONS, **options)
    unguarded, folder = dispatcher.compile, Path(dispatcher.stats.cache_path)

    def in_turn(signature: Any) -> Any:
        folder.mkdir(parents=True, exist_ok=True)
        name = f"{function.__module__}.{function.__name__}.lock"
        with global_compiler_lock, (folder / name).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return unguarded(signature)

    dispatcher.compile = in_turn
    return dispatcher


kernel: Callable[..., Any] = _compile
# For kernels that allocate nothing. Their views of arrays then cost no reference counting.
bare_kernel: Callable[..., Any] = partial(_compile, _nrt=False)
# For the few steps that are written in LLVM's own terms.
intrinsic: Callable[..., Any] = extending.intrinsic
