"""Choose among a request's own candidates, and tie feedback to the features that they had."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from bayesarms.agents._choosing import Chooser
from bayesarms.agents._decision import Decision, copied_rows
from bayesarms.agents._feedback import Pull
from bayesarms.core import CHOOSING, Feedback, Policy, Request, Roster, checks, declared
from bayesarms.core.types import Floats, Floor, Ints, Selection
from bayesarms.inputs import (
    Items,
    Offer,
    as_array,
    as_column,
    in_range,
    is_column,
    labels,
    read_candidates,
    read_items,
    read_offsets,
    read_shown_items,
)
from bayesarms.models import Model, SharedModel


class OfferChooser(Chooser):
    """Runs a `Chooser` for each list of candidates. Slates hold indices in the offer's tokens.

    The last axis of `probabilities` follows each row's own list, and is 0 past its end.
    """

    def __init__(
        self,
        policy: Policy,
        model: SharedModel,
        floor: Floor,
        rng: np.random.Generator,
        request: Request,
    ) -> None:
        assert request.offer is not None
        self.model, self.offer = model, request.offer
        # With one list, its listing is made once and its roster is that of all the tokens.
        source = model.listing(self.offer.lists[0]) if self.offer.which is None else model
        super().__init__(policy, source, floor, rng, request)
        if self.offer.which is not None:
            self.roster = model.roster.over(self.offer.tokens)

    def choose(self) -> Ints:
        slates = np.full((self.rows, self._slots()), -1)
        for rows, part in self._parts():
            own = self._among_all(part, part.choose())
            slates[rows, : own.shape[1]] = own
        return slates

    def decide(self) -> tuple[Ints, Floats]:
        slates = np.full((self.rows, self._slots()), -1)
        probabilities = np.zeros(slates.shape)
        for rows, part in self._parts():
            own, table = part.decide()
            slates[rows, : own.shape[1]] = self._among_all(part, own)
            probabilities[rows, : own.shape[1]] = table
        return slates, probabilities

    def probabilities(self, runs: int | None = None) -> Floats:
        result = np.zeros((self.rows, self._slots(), self.offer.longest))
        for rows, part in self._parts():
            table = part.probabilities(runs or part.affordable_runs(self.rows))
            result[rows, : table.shape[1], : table.shape[2]] = table
        return result

    def probabilities_of(self, arms: Ints) -> Floats:
        result, positions = np.empty(self.rows), self.offer.positions(arms)
        for rows, part in self._parts():
            result[rows] = part.probabilities_of(positions[rows])
        return result

    def is_exact(self) -> bool:
        return next(self._parts())[1].is_exact()

    def _slots(self) -> int:
        return min(self.top_k or 1, self.offer.longest)

    def _parts(self) -> Iterator[tuple[Selection, Chooser]]:
        whole = self.request._replace(offer=None)
        for rows, items, offsets in self.offer.parts():
            source = self.source if isinstance(rows, slice) else self.model.listing(items)
            request = whole if isinstance(rows, slice) else whole.take(rows)
            if offsets is not None:
                request = request._replace(contexts=copy(request.contexts))
                request.contexts.offsets = offsets
            if needs_counts(self.policy) and not source.counted(request.candidates).all():
                raise no_counts(self.policy)
            yield rows, Chooser(self.policy, source, self.floor, self.rng, request)

    def _among_all(self, part: Chooser, slates: Ints) -> Ints:
        if self.offer.which is None:
            return slates
        tokens = part.roster.token_array[slates].ravel().tolist()
        return self.roster.find(tokens, "candidates").reshape(slates.shape)


def needs_counts(policy: Policy) -> bool:
    return bool(declared(policy, "needs_counts", *CHOOSING))


def no_counts(policy: Policy) -> ValueError:
    return ValueError(
        f"{policy!r} needs each arm's own outcomes, and none are kept for candidates that are not "
        "arms. Use a policy that reads the posterior, such as ThompsonUCB()"
    )


def shared(model: Model) -> SharedModel:
    if not isinstance(model, SharedModel):
        raise TypeError(
            "candidates and offset need a SharedModelAgent, whose one model can score any item. "
            "To limit a choice to some of the arms, pass available"
        )
    return model


def read_offer(model: Model, candidates: Any, rows: int) -> Offer:
    """The request's own candidates or, if it has none, the agent's arms."""
    model = shared(model)
    if candidates is None:
        return Offer([Items(model.roster.tokens)])
    layout = model.layout
    needs_columns = layout.table_width > 0 or (layout.is_open and not layout.bits)
    described = model.has_layout and not layout.catalogue and needs_columns
    return read_candidates(candidates, rows, model.arms, described)


def described(
    made: list[Decision[Any]], model: SharedModel, request: Request, slates: Ints
) -> list[Decision[Any]]:
    """The decisions, with what their items' features and offsets are now."""
    assert request.offer is not None
    rows, slots = np.nonzero(slates >= 0)
    items, index, offsets = request.offer.take(rows).shown(slates[rows, slots])
    ends = np.cumsum([len(decision.tokens) for decision in made]).tolist()
    spans = [slice(end - len(d.tokens), end) for d, end in zip(made, ends, strict=True)]
    features: list[Any] = [None] * len(made)
    if request.offer.listed and (model.has_layout or model.reads_candidates):
        records = model.layout.in_order(items).records()
        each = [records[i] for i in index.tolist()]
        features = [
            dict(zip(d.tokens, each[s], strict=True)) for d, s in zip(made, spans, strict=True)
        ]
    elif (
        request.offer.listed
    ):  # the function looks items up for itself, and may find something else later
        pairs = model.listing(items).pairs(request.contexts.take(rows), index)[1]
        features = [copied_rows(pairs.raw, span) for span in spans]
    return [
        replace(d, features=own, offsets=None if offsets is None else tuple(offsets[span].tolist()))
        for d, own, span in zip(made, features, spans, strict=True)
    ]


def offer_of(decision: Decision[Any], model: Model) -> Offer | None:
    """A decision's own items as they were. It needs none if they are all just arms, as ever."""
    tokens, features = list(decision.tokens), decision.features
    if features is None and decision.offsets is None:
        if not isinstance(model, SharedModel) or all(token in model.arms for token in tokens):
            return None
        for token in tokens:
            if token not in model.layout.numbers:  # it has never been an arm
                model.arm(token)
    if isinstance(features, dict):
        items = read_items({token: features[token] for token in tokens}, ())
    else:
        items = Items(tokens, features, featurized=features is not None)
    shared(model)
    offer = Offer([items])
    return offer if decision.offsets is None else read_offsets(list(decision.offsets), offer, 1)


def offered_feedback(
    model: Model,
    pull: Pull | None,
    read: Callable[[Roster], Feedback],
    X: Any,
    rows: int,
    arm: Any,
    candidates: Any,
    offset: Any,
) -> Feedback:
    """Feedback on a pull, or else on named arms, among candidates or with offsets.

    `read` reads it over a roster. What the call leaves unsaid is as it was at the pull.
    """
    own_rows = read_shown_items(candidates, arm, shared(model).arms)
    offer = Offer([own_rows]) if own_rows else read_offer(model, candidates, rows)
    roster = model.roster if candidates is None else model.roster.over(offer.tokens)
    feedback = read(pull.roster if pull else roster)
    if own_rows:
        feedback.arms = feedback.rows
    if pull is not None:
        then = pull.offer or Offer([Items(pull.roster.tokens)])
        feedback.offer = then.take(feedback.rows % max(len(pull.slates), 1))
        if candidates is None and offset is None:
            return feedback
        if offset is None and then.offsets is not None:
            feedback.offsets = feedback.offer.shown(feedback.arms)[2]
        if candidates is None:
            offer, roster = Offer(then.lists, then.which), pull.roster
        else:
            feedback.arms = roster.find(pull.roster.token_array[feedback.arms].tolist(), "the pull")
    _add_offer(feedback, offer, roster, offset, candidates, X)
    return feedback


def _add_offer(
    feedback: Feedback, offer: Offer, roster: Roster, offset: Any, candidates: Any, X: Any
) -> None:
    """Tie each outcome to its row's candidates. `offset` is for each candidate, or each row."""
    rows = int(feedback.rows.max(initial=-1)) + 1
    if offset is not None and _is_by_row(offset, offer, roster, feedback, X):
        labels.check_aligned(X=X, offset=offset)
        values = in_range("offset", as_column("offset", offset))
        feedback.offsets = values[feedback.rows % len(values)]
    elif offset is not None:
        offer = read_offsets(offset, offer, rows, candidates)
    for given in (offer.which, offer.offsets):
        if given is not None and len(given) not in (1, rows):
            checks.same_length(rows, "y", candidates=len(given))
    feedback.offer = offer.take(feedback.rows)


def _is_by_row(offset: Any, offer: Offer, roster: Roster, feedback: Feedback, X: Any) -> bool:
    """Whether these are the offsets of the arms shown, as a log has them in a column."""
    if labels.same_index(offset, X):
        return bool(offset.ndim == 1)
    record = labels.read_record(offset)
    if isinstance(offset, Mapping) or (
        record and not labels.is_default(record[0]) and all(key in roster for key in record[0])
    ):
        return False
    values, rows = as_array(offset), int(feedback.rows.max(initial=-1)) + 1
    if values.ndim == 0:
        return True
    slates = feedback.slots is not None and feedback.slots.any()
    if values.shape != (rows,) or slates or not rows or is_column(values[0]):
        return False
    either = offer.which is None and offer.longest == rows
    if either and (values[feedback.arms] != values[feedback.rows]).any():
        raise ValueError(
            f"offset's {rows} numbers might be one for each row or one for each candidate. Pass "
            "a dict by token, or an array of shape (rows, candidates)"
        )
    return True
