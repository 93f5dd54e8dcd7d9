"""Tokens and other values as JSON text, with the tags of the file format."""

import json
from collections.abc import Iterable
from typing import Any

from bayesarms.storage import Writer

to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def plain_tokens(tokens: Iterable[Any]) -> list[Any]:
    """Tokens as JSON data."""
    return list(map(Writer().token, tokens))
