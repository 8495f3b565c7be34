"""What the client raises. None of these means that a program failed: that is a result."""

from __future__ import annotations

import logging
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mayfly.result import Run

log = logging.getLogger("mayfly")
log.addHandler(logging.NullHandler())

# Control codes, line separators and direction marks. A job's names must not steer a terminal.
STEERING = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def _escaped(text: str) -> str:
    return STEERING.sub(lambda found: ascii(found[0])[1:-1], text)


class MayflyError(Exception):
    """The base of all of these."""

    def __str__(self) -> str:
        return _escaped(super().__str__())


class InvalidJob(MayflyError, ValueError):
    """The job is malformed or too large, and was not sent."""


class Unavailable(MayflyError):
    """Kafka, Redis, the blob store or the local jail could not be used."""


class NoVerdict(MayflyError):
    """The job ended in a way that says nothing about its program."""

    def __init__(self, result: Run) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return _escaped(f"{self.result.status} ({self.result.reason}): {self.result.message}")


class PlatformError(NoVerdict):
    """Mayfly or its host failed on every attempt."""


class Rejected(NoVerdict):
    """The job is invalid or against policy, or its command cannot be started."""


class Cancelled(NoVerdict):
    """The job was cancelled, or passed its deadline."""
