"""Routes the runtime's log records to an interface, without credentials."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

_URL_QUERY = re.compile(r"((?:://|/vsi\w+)[^\s?]*)\?\S+")
_CREDENTIALS = re.compile(
    r"""(?<=://)[^/\s]*@
    | \|credential:\S*
    | \b(password|pwd|\w*key|\w*token)=('[^']*'|"[^"]*"|[^\s,;]*)""",
    re.IGNORECASE | re.VERBOSE,
)


def redact_credentials(text: str) -> str:
    """Return `text` without URL logins, URL queries, passwords, keys and tokens."""
    return _CREDENTIALS.sub("", _URL_QUERY.sub(r"\1", text))


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact_credentials(super().format(record))


@contextmanager
def route_logs(handler: logging.Handler, level: int) -> Iterator[None]:
    """Send the records of `model_runtime` at `level` or above to `handler` within the block.

    URL logins, URL queries and passwords are removed from messages and tracebacks. The records of
    other libraries are not routed, because they may contain HTTP headers.
    """
    logger = logging.getLogger("model_runtime")
    previous_level = logger.level
    handler.setFormatter(_RedactingFormatter("%(levelname)s %(name)s: %(message)s"))
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
