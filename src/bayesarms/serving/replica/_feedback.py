"""Turn logged decisions into the feedback that an agent learns from."""

import json
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from bayesarms.core import Feedback
from bayesarms.core.types import Floats
from bayesarms.inputs import as_array, read_contexts
from bayesarms.serving.codec import Codec, read_logged_items
from bayesarms.serving.db import Logged, read_seen_slots
from bayesarms.serving.replica._replica import Replica


def read_feedback(
    replica: Replica, rows: Sequence[Logged], X: Any, codec: Codec, now: float
) -> Feedback:
    """The outcomes of decisions whose contexts are X. Call it within `replica.including(rows)`."""
    tokens, probabilities, outcomes = read_seen_slots(rows, codec.reader)
    owners = np.repeat(np.arange(len(rows)), [len(slate) for slate in tokens])
    times, weights = np.array([row.decided_at for row in rows]), None
    replica.decay_to(times.max(), now)
    if half_life := replica.template.half_life:  # an outcome is as old as its decision
        weights = 0.5 ** (np.maximum(min(replica.aged_at, now) - times, 0) / half_life)[owners]
    contexts = replica.engine.read(len(rows) if X is None else X).take(owners)
    shown, pairs = read_logged_items(rows, tokens, codec)
    if pairs is not None:
        contexts.transformed = read_contexts(pairs, None, numeric=False)
    y = list(chain(*outcomes))
    known = [at for at, outcome in enumerate(y) if outcome is not None]
    filler = y[known[0]] if known else 0  # any valid outcome will do, as its slots are dropped
    y = [filler if outcome is None else outcome for outcome in y]
    feedback = replica.engine.feedback(contexts, shown, as_array(y), weights)
    feedback.offsets = _by_slot([row.offsets for row in rows], tokens, 0.0)
    feedback.costs = _by_slot([row.cost for row in rows], tokens, np.nan)
    feedback.probabilities = np.array(list(chain(*probabilities)))
    feedback.slots = np.arange(len(owners)) - np.searchsorted(owners, owners)
    if isinstance(chances := replica.agent.positions, tuple):  # a migration may have cut them
        feedback.slots = np.minimum(feedback.slots, len(chances) - 1)
    feedback.seen = np.array([row.seen is not None for row in rows])[owners]
    period = replica.settings.period
    feedback.periods = (times // period * period if period else times)[owners]
    feedback.named_periods = bool(period)
    return feedback if len(known) == len(y) else feedback.take(np.array(known, np.intp))


def _by_slot(texts: list[str | None], slates: list[list[Any]], missing: float) -> Floats | None:
    """A number for each seen slot, from each decision's JSON list. None if no decision has one."""
    if not any(texts):
        return None
    lists = zip(texts, map(len, slates), strict=True)
    numbers = (json.loads(text)[:size] if text else [missing] * size for text, size in lists)
    return np.array(list(chain(*numbers)), float)
