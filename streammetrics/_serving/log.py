"""Logging for conditions that last."""

import logging
import math
import time

logger = logging.getLogger("streammetrics")


class Notice:
    """A warning that repeats at most once a minute."""

    def __init__(self) -> None:
        self._last = -math.inf

    def warn(self, message: str, *arguments: object) -> None:
        if time.monotonic() - self._last >= 60:
            self._last = time.monotonic()
            logger.warning(message, *arguments)

    def end(self, message: str, *arguments: object) -> None:
        """Say that the condition is over, if it was ever reported."""
        if self._last > -math.inf:
            self._last = -math.inf
            logger.info(message, *arguments)
