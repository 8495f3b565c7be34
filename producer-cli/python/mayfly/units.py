"""Times and sizes as people write them. Each function raises ValueError for anything else."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from datetime import datetime, timedelta

TERM = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-z]*)\s*")
LARGEST = 9e15


def _table(factors: Mapping[str, int]) -> dict[str, int]:
    return {name: factor for names, factor in factors.items() for name in names.split()}


TIME_UNITS = _table(
    {
        "ms msec": 1,
        "s sec secs second seconds": 1000,
        "m min mins minute minutes": 60_000,
        "h hr hour hours": 3_600_000,
        "d day days": 86_400_000,
    }
)
SIZE_UNITS = _table(
    {"b byte bytes": 1} | {f"{u} {u}b {u}i {u}ib": 1024**n for n, u in enumerate("kmgt", 1)}
)


def _quantity(value: object, units: Mapping[str, int], plain: int, what: str) -> int:
    """Adds up terms such as "1h" and "30m". A lone number is in units of `plain`."""
    text = str(value).lower()
    terms = TERM.findall(text)
    known = {"": plain, **units} if len(terms) == 1 else units
    if terms and not TERM.sub("", text) and all(unit in known for _, unit in terms):
        total = sum(float(number) * known[unit] for number, unit in terms)
        if abs(total) <= LARGEST:
            return round(total) if math.isclose(total, round(total)) else math.ceil(total)
    raise ValueError(f"{value!r:.60} is not {what}")


def milliseconds(value: object) -> int:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    return _quantity(seconds, TIME_UNITS, 1000, "a time; write seconds, or 500ms, 2m, 1h")


def byte_count(value: object) -> int:
    return _quantity(value, SIZE_UNITS, 1, "a size; write bytes, or 64k, 512m, 1GiB")


def epoch_milliseconds(value: object) -> int:
    if isinstance(value, str):
        value = datetime.fromisoformat(value.upper().replace("Z", "+00:00"))
    if not isinstance(value, datetime) or value.tzinfo is None:
        raise ValueError("expected a datetime with a time zone, or text like 2030-01-31T12:00:00Z")
    return round(value.timestamp() * 1000)
