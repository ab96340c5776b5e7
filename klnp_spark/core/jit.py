"""The one way that kernels are compiled, and where the compiled code is kept."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba import extending

# Reordering sums lets loops vectorise. Infinity keeps its meaning, unlike under full fastmath.
_FAST_MATH = {"reassoc", "contract", "nsz"}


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


# Compiled on first use, for one thread: Spark supplies the parallelism.
_compile = partial(numba.njit, cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")
kernel: Callable[..., Any] = _compile()
# For kernels that allocate nothing. Their views of arrays then cost no reference counting.
bare_kernel: Callable[..., Any] = _compile(_nrt=False)
# For the few steps that are written in LLVM's own terms.
intrinsic: Callable[..., Any] = extending.intrinsic
