"""Read the names and the times that `DurableAgent`'s calls take."""

import hashlib
import re
from datetime import datetime, timedelta
from numbers import Integral
from typing import Any
from uuid import UUID

Name = str | int | UUID
"""A key, a unit or an event. One that is not text stands for its text."""

_TEXT = re.compile(r"[^\x00\ud800-\udfff]{1,255}")


def read_name(argument: str, value: Any) -> str:
    if not isinstance(value, str | Integral | UUID) or not _TEXT.fullmatch(text := str(value)):
        raise ValueError(
            f"{argument} must be text of 1 to 255 characters, no NUL, got {value!r:.80}"
        )
    return text


def read_unit(unit: Any) -> str:
    """The database holds only a hash of a unit, which is often personal data."""
    return hashlib.sha256(read_name("unit", unit).encode()).hexdigest()[:32]


def read_seconds(name: str, value: Any, zero: bool = False) -> float:
    if not isinstance(value, timedelta) or value < timedelta(0) or not (value or zero):
        raise ValueError(f"{name} must be a positive timedelta, got {value!r}")
    return value.total_seconds()


def read_time(name: str, value: datetime | None, default: float) -> float:
    if value is not None and not isinstance(value, datetime):
        raise TypeError(f"{name} must be a datetime, got {value!r}")
    return default if value is None else min(max(value.timestamp(), 0), 1e10)
