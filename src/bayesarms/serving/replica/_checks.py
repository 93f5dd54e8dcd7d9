"""Refuse an agent that could not be served, stored or read back."""

import math
from collections.abc import Mapping

from bayesarms.learners import Stackable
from bayesarms.serving.db import SavedAgent
from bayesarms.serving.replica._replica import Replica
from bayesarms.serving.replica._template import Template

MOST_BYTES = 2 * 2**30
"""How much evidence a bandit may hold."""

_BESIDES_EVIDENCE = 2**26  # room in a snapshot for tokens and priors


def check_servable(replica: Replica) -> None:
    """Refuse a state that could not be served, aged, given the default reward or stored."""
    engine, template = replica.engine, replica.template
    if not isinstance(template.floor, Mapping):
        engine.check_floor(template.floor)
    if engine.account and not replica.retired:  # pausing the cheapest arm must not stop workers
        engine.account.check(engine.model, engine.policy, engine.floor)
    template.check(engine.model.learners())
    check_size(replica)


def check_size(replica: Replica, new: Stackable | None = None) -> None:
    """Refuse learners whose evidence would outgrow the limit, once each has some."""

    def size(learner: Stackable) -> int:
        return 8 * sum(map(math.prod, learner.evidence_shapes(replica.model.features).values()))

    if replica.model.features is None or not replica.model.needs_arms:
        return
    if new is None or size(new) * (len(replica.order) + 1) > MOST_BYTES:
        learners = [*map(replica.learner_of, replica.order), *filter(None, [new])]
        _check_bytes(sum(map(size, learners)))


def read_back(template: Template, snapshot: SavedAgent) -> Replica:
    _check_bytes(len(snapshot.agent) - _BESIDES_EVIDENCE)
    return Replica(template, snapshot, 0, 0)


def checked(template: Template, snapshot: SavedAgent) -> SavedAgent:
    """The snapshot, unless it could not be read back and served."""
    check_servable(read_back(template, snapshot))
    return snapshot


def _check_bytes(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"This agent's evidence needs {size / 2**20:,.0f} MiB, and a DurableAgent stores at "
            f"most {MOST_BYTES / 2**20:,.0f}. Use fewer arms or features, or a SharedModelAgent"
        )
