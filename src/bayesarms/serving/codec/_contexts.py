"""Write a request's contexts as a text for each row, and read any rows back as one table."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from bayesarms.core import Columns
from bayesarms.inputs import count_rows, join_tables, match_columns, take_rows
from bayesarms.serving.codec._arrays import read_rows, write_rows
from bayesarms.serving.codec._frames import library_of, read_frame, write_frame
from bayesarms.serving.codec._migrations import read_1_1_frame
from bayesarms.serving.db import Database, Queries, to_json
from bayesarms.storage import Reader

Definitions = dict[str, str]
"""Frames' schemas and items' features by their digests, to `keep` before a row names them."""

RESTAMP_AFTER = 3600.0
"""How often, in seconds, a worker marks a definition as in use, so that pruning spares it."""

# A row's text starts with its form: a digest, or the keys that come before its own values.
_FORM = re.compile(r'\w+:|\{.*?,"(?:index|at|values)":')
_KEEP = (
    "INSERT INTO bayesarms_definitions VALUES (:bandit, :digest, :now, :body) ON CONFLICT (bandit, "
    "digest) DO UPDATE SET used_at = :now WHERE bayesarms_definitions.used_at < :now"
)


class Codec(Queries):
    """A frame's row is `<digest of its schema>:<values>`. Any other row is a JSON object."""

    def __init__(self, database: Database, name: str, reader: Reader) -> None:
        super().__init__(database, name)
        self.reader = reader
        self._stamped: dict[str, float] = {}
        self.definition = lru_cache(4096)(self._fetch)

    def encode(self, X: Any, expected: Columns | None, definitions: Definitions) -> list[str]:
        """A text for each row. A frame's schema is added to the definitions.

        A frame's columns are put in the order expected, so that all rows of a log line up.
        """
        if not count_rows(X):
            return []
        if not library_of(X):
            return write_rows(X)
        schema, rows = write_frame(match_columns(X, expected)[0])
        digest = define(to_json(schema), definitions)
        if digest not in self._stamped:
            try:
                read_frame(schema, rows[:1], self.reader)
            except Exception as error:  # Arrow, pandas and polars each raise many kinds
                raise TypeError(f"X cannot be logged and read back: {error}") from error
        return [f"{digest}:{row}" for row in rows]

    def keep(self, definitions: Definitions, now: float) -> None:
        """Store these definitions by their digests, unless this worker has lately done so."""
        rows = [
            {"digest": digest, "now": now, "body": body}
            for digest, body in sorted(definitions.items())
            if not 0 <= now - self._stamped.get(digest, -np.inf) < RESTAMP_AFTER
        ]
        if rows:
            self.write_many(_KEEP, rows)
            if len(self._stamped) > 200_000:
                self._stamped = {}
            self._stamped.update((str(row["digest"]), now) for row in rows)

    def prune(self, before: float) -> None:
        """Delete the definitions that no decision uses, and no worker believes to be stored."""
        ours, unused = "WHERE bandit = :bandit", f"used_at + {2 * RESTAMP_AFTER} <"
        oldest_decision = f"SELECT decided_at FROM bayesarms_decisions {ours} ORDER BY id LIMIT 1"
        oldest_copy = f"SELECT min(oldest) FROM bayesarms_changes {ours}"
        self.write(
            f"DELETE FROM bayesarms_definitions {ours} AND {unused} :before "
            f"AND {unused} coalesce(({oldest_decision}), :before) "
            f"AND {unused} coalesce(({oldest_copy}), :before)",
            before=before,
        )

    def decode(self, texts: Sequence[str]) -> Any:
        """One table. If the rows came with different types, it has types that suit them all."""
        if len(groups := group_alike(texts)) > 1:
            tables = [self.decode([texts[position] for position in group]) for group in groups]
            return take_rows(join_tables(tables), np.argsort(np.concatenate(groups)))
        if texts[0].startswith("{"):
            return read_rows(texts)
        digests, rows = zip(*(text.split(":") for text in texts), strict=True)
        schema = self.definition(digests[0])
        return (read_frame if "dtypes" in schema else read_1_1_frame)(schema, rows, self.reader)

    def _fetch(self, digest: str) -> Any:
        query = "SELECT body FROM bayesarms_definitions WHERE bandit = :bandit AND digest = :digest"
        if not (rows := self.read(query, digest=digest)):
            raise LookupError(f"{digest} is missing from bayesarms_definitions")
        return json.loads(rows[0].body)


def define(body: str, definitions: Definitions) -> str:
    """Adds this text to the definitions, and returns the digest that names it."""
    definitions[digest := hashlib.sha256(body.encode()).hexdigest()[:16]] = body
    return digest


def group_alike(*columns: Sequence[str | None]) -> list[list[int]]:
    """The positions of the rows that came in the same kinds of table, with the same types."""
    groups: dict[tuple[str, ...], list[int]] = {}
    forms = (map(_form, column) for column in columns)
    for position, key in enumerate(zip(*forms, strict=True)):
        groups.setdefault(key, []).append(position)
    return list(groups.values())


def _form(text: str | None) -> str:
    return form[0] if text and (form := _FORM.match(text)) else ""
