"""Times for frames whose timestamps cannot be taken at their word."""

from fractions import Fraction

import av
from av.format import Flags

_JUMP_S = 10  # in a broadcast stream, a longer step in the timestamps is a splice


class Clock:
    """Makes timestamps rise, where they are missing, repeat, or start afresh at a splice."""

    def __init__(self, period: Fraction, time_base: Fraction, kind: av.ContainerFormat) -> None:
        self._period, self._second = period, int(1 / time_base)
        spliced = Flags.ts_discont in Flags(kind.flags)
        self._longest = _JUMP_S * self._second if spliced else float("inf")
        self._last: int | None = None
        self._shift = self._guessed = 0

    def tell(self, written: int | None) -> int:
        if self._last is None:
            self._last = written or 0
            return self._last
        if written is None:
            # Counted from the last written time, so that rounding does not build up.
            before, self._guessed = round(self._guessed * self._period), self._guessed + 1
            step = round(self._guessed * self._period) - before
        else:
            step, self._guessed = written + self._shift - self._last, 0
            if not -self._second // 4 < step <= self._longest:
                self._shift += round(self._period) - step
                step = round(self._period)
        self._last += step if step > 0 else max(1, self._period // 2)
        return self._last
