"""Which line breaks end a row. Those within a vector, as NumPy wraps one, do not."""

import re

_OPEN = rb'"\[[-+.\deEnaif \r\n]*+'
_WRAPPED = re.compile(_OPEN + rb'\]"')
_AS_SPACES = bytes.maketrans(b"\r\n", b"  ")


def whole_lines(head: bytes) -> bytes:
    """The start of a file without its last row, which may stop in the middle of a character."""
    stop = len(head)
    while True:
        stop = max(head.rfind(b"\n", 0, stop), head.rfind(b"\r", 0, stop)) + 1
        opening = head.rfind(b'"[', 0, stop)
        if opening < 0 or not re.fullmatch(_OPEN, head[opening:stop]):
            return head[:stop]
        stop = opening


def unwrapped(text: bytes) -> bytes:
    """With each row on one line."""
    if b"\n " not in text:
        return text
    return _WRAPPED.sub(lambda vector: vector[0].translate(_AS_SPACES), text)
