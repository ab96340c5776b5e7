"""Names and numbers that signatures need, and so `--help` too. This loads no library."""

from typing import Literal, get_args

Method = Literal["auto", "klnp", "lnp", "grf", "consistency"]
METHODS: tuple[str, ...] = get_args(Method)
CUTOFF = 2000  # the depth to which the KLNP paper, like TRECVID, measures a ranking
