"""Candidates and offsets as text for the log, and back.

A decision's `candidates` and `offsets` are those of its slate, which is all that learning needs.
Its `offered` is the whole list that it chose from, which evaluation needs.
"""

import json
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from bayesarms.agents import Decision
from bayesarms.core import CandidateSet
from bayesarms.inputs import read_list
from bayesarms.serving.codec._cells import WRITER
from bayesarms.serving.codec._contexts import Codec, Definitions, define
from bayesarms.serving.codec._migrations import READER
from bayesarms.serving.db import Row, plain_tokens, to_json
from bayesarms.storage import NotPlainError, Reader


def write_shown(decision: Decision[Any], codec: Codec, definitions: Definitions) -> dict[str, Any]:
    """A decision's `candidates` and `offsets`."""
    features, text = decision.features, None
    if isinstance(features, dict):
        text = to_json(_described(read_list(features, ())))
    elif features is not None:
        text = to_json({"featurized": True, "values": codec.encode(features, None, definitions)})
    return {"candidates": text, "offsets": decision.offsets and to_json(decision.offsets)}


def write_offered(offered: CandidateSet, rows: int, definitions: Definitions) -> list[str]:
    """Each row's `offered`. An item with long features is named by their digest."""
    texts = np.empty(rows, dtype=object)
    for at, items in offered.lists():
        part = _described(items)
        for item, values in enumerate(part["values"] or ()):
            if len(body := to_json(values)) > 100:
                part["values"][item] = define(body, definitions)
        whole = to_json({**part, "tokens": plain_tokens(items.tokens)})
        numbers = [None] if items.offsets is None else items.offsets.tolist()
        texts[at] = [f"{whole}\n{to_json(own)}" for own in numbers]
    return list(texts)


def read_decision(row: Row, codec: Codec) -> Decision[Any]:
    """A logged decision, as `decide` first returned it."""
    tokens = codec.reader.value(json.loads(row.tokens))
    probabilities = json.loads(row.probabilities)
    shown, pairs = read_logged_items([row], [tokens], codec)
    features = None if shown.own else dict(shown) if pairs is None else pairs
    context = row.context and codec.decode([row.context])
    offsets = row.offsets and tuple(json.loads(row.offsets))
    return Decision(tuple(tokens), tuple(probabilities), context, row.id, features, offsets)


def read_logged_items(
    rows: Sequence[Row], slates: list[list[Any]], codec: Codec
) -> tuple[CandidateSet, Any]:
    """The item in each slot of these slates, and any rows that a user's featurizer made of them.

    A slate may be cut short. The logged rows must all have one form.
    """
    tokens = list(chain(*slates))
    if rows[0].candidates is None:
        return CandidateSet(tokens).replace(own=True), None
    parts = [json.loads(row.candidates) for row in rows]
    each = zip(parts, slates, strict=True)
    values = [value for part, slate in each for value in (part["values"] or [])[: len(slate)]]
    if "featurized" in parts[0]:
        return CandidateSet(tokens), codec.decode(values) if values else None
    return _items(tokens, {**parts[0], "values": values}, codec.reader), None


def read_offered(texts: Sequence[str | None], codec: Codec) -> tuple[Any, Any]:
    """The `candidates` and `offset` of a `Log`: for each row its own, or None if none has any."""
    tables: dict[str, CandidateSet] = {}  # rows with the same list share it, so it is scored once
    candidates: list[CandidateSet | None] = []
    offsets: list[Any] = []
    for text in texts:
        whole, _, numbers = (text or "\nnull").partition("\n")
        if whole and whole not in tables:
            part = json.loads(whole)
            rows = part["values"] or ()
            part["values"] = [codec.definition(row) if type(row) is str else row for row in rows]
            tables[whole] = _items(codec.reader.value(part["tokens"]), part, codec.reader)
        candidates.append(tables.get(whole))
        offsets.append(json.loads(numbers))
    if not any(offsets):
        return candidates if tables else None, None
    sizes = (len(table or ()) for table in candidates)
    return candidates, [np.array(own or [0.0] * n) for own, n in zip(offsets, sizes, strict=True)]


def _described(items: CandidateSet) -> dict[str, Any]:
    """The values come last, since what comes before them tells which rows have one form."""
    if items.features is None:
        return {"names": None, "kind": None, "values": None}
    rows, numbers = items.features.tolist(), items.features.dtype != object
    try:
        plain = numbers and np.isfinite(items.features).all()
        cells = rows if plain else [list(map(WRITER.value, row)) for row in rows]
    except NotPlainError as error:
        raise TypeError(f"candidates cannot be logged: {error}") from None
    names = items.names and plain_tokens(items.names)
    return {"names": names, "kind": "numbers" if numbers else "objects", "values": cells}


def _items(tokens: list[Any], part: dict[str, Any], reader: Reader) -> CandidateSet:
    if not (rows := part["values"]):
        return CandidateSet(tokens)
    cells = (READER.value(cell) if type(cell) in (dict, list) else cell for r in rows for cell in r)
    values = np.fromiter(cells, float if part["kind"] == "numbers" else object)
    names = part["names"] and tuple(reader.value(part["names"]))
    return CandidateSet(tokens, values.reshape(len(tokens), -1), names)
