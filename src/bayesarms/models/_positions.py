"""Allow for an outcome's slot: by chances that are given or learned, or by a cascade."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesarms.core import Feedback, Undo, digest, display
from bayesarms.core.types import Bools, Floats, Ints
from bayesarms.inputs import as_array, in_range, labels
from bayesarms.learners import Adapter
from bayesarms.models._model import Model
from bayesarms.models._rewards import Widen
from bayesarms.posteriors import slots

MOST_LEARNED = 200
"""How many slots' chances can be learned."""

BAND = 0.1
"""The width of a band of predictions that count as alike, on the log scale."""

FEW_ARMS = 100
"""Up to this many arms, each has bands of its own. More would leave each band too few views."""

FEW_ROWS, MOST_ROWS, MOST_TRIALS = 500, 100_000, 8
"""A log of more than a few rows is checked and learned on trial; of a long one, a sample is."""


@dataclass(frozen=True)
class Positions:
    """An agent's `positions`, and what it has learned of them. It is replaced, never changed."""

    setting: str | tuple[float, ...] | None = None
    counts: slots.SlotCounts = field(default_factory=slots.SlotCounts)

    @cached_property
    def chances(self) -> Floats:
        return np.array(self.setting) if isinstance(self.setting, tuple) else self.counts.chances()

    def check_learners(self, learners: Iterable[Any]) -> None:
        for learner in learners if self.setting else ():
            if getattr(learner, "outcome_classes", None):
                raise ValueError(
                    "positions needs outcomes that are numbers, and 0 where a slot was not seen. "
                    f"Those of {learner!r} are classes"
                )

    def check_length(self, name: str, length: int) -> None:
        """Refuse more slots than there are chances for. `name` says what asks for them."""
        if isinstance(self.setting, tuple) and length > len(self.setting):
            raise ValueError(
                f"{name} needs {length} slots, but positions has chances for {len(self.setting)}. "
                "Slots are counted from 0"
            )
        if self.setting == "learn" and length > MOST_LEARNED:
            raise ValueError(
                f"{name} needs {length:,} slots, but positions='learn' takes at most {MOST_LEARNED}"
            )

    def discount(
        self, at: Ints, y: Floats, weights: Floats, seen: Bools | None
    ) -> tuple[Floats, Floats | None]:
        """The weights and the exposures of outcomes in these slots.

        A slot that is known to have been `seen` has no use for a given chance. Learned chances
        are those of the slots that reach the agent, so they allow for such reports by themselves.
        """
        if self.setting in (None, "cascade"):
            return weights * _reached(at, y) if self.setting else weights, None
        exposures = self.chances.take(at, mode="clip")
        if seen is not None and self.setting != "learn":
            exposures[seen] = 1
        return weights, exposures

    def learn(self, model: Model, feedback: Feedback) -> tuple["Positions", Feedback]:
        """The positions after this feedback, and the feedback as the model should learn it."""
        y, positions = in_range("y", feedback.outcomes, rows=feedback.rows), self
        feedback = replace(feedback, outcomes=y)
        if feedback.slots is not None:
            self.check_length(f"slot {(last := int(feedback.slots.max()))}", last + 1)
            if self.setting == "learn" and _reads_contexts(model, feedback):
                positions = self._taught(model, feedback)
            elif self.setting == "learn":
                positions = self._counted(feedback, names := _arm_names(model, feedback))
                factors = positions.counts.outcome_weights(names, feedback.slots)
                feedback.weights = feedback.weights * factors
        return positions, positions.discounted(feedback)

    def check_log(self, feedback: Feedback) -> None:
        """Warn of a log that would mislead. These are the positions that have counted it."""
        if feedback.slots is None or feedback.weights.sum() <= FEW_ROWS:
            return
        if feedback.slots.min() == 1 < feedback.slots.max():
            problem = "This log has no slot 0. Slots are counted from 0: subtract 1 from a rank"
        elif self.setting == "learn" and len(unsure := self.counts.confounded()):
            problem = (
                "Items seldom change slots in this log, so positions='learn' cannot tell the "
                f"chances of the slots {unsure.tolist()} from their items' rates, and may misjudge "
                "both. Give positions as a list of chances, or include some shuffled slates"
            )
        else:
            return
        display.warn(problem, RuntimeWarning)

    def widen(self, model: Model) -> Widen | None:
        """For a summary. Learners take the chances as known, and learned ones are not."""
        if self.counts.slots == 1:
            return None
        variances = self.counts.added_variances(np.array([*map(_name, model.candidates.tokens)]))
        most = max(learner.outcome_range[1] for learner in model.learners())
        return lambda arms, marginals: slots.WithUncertainChances(marginals, variances[arms], most)

    def decayed(self, factor: float) -> "Positions":
        if self.setting != "learn":
            return self
        return Positions(self.setting, self.counts.scaled(factor))

    def merged(self, other: "Positions") -> "Positions":
        if other.setting != self.setting:
            raise ValueError(
                f"The other agent has positions={other.setting!r}, not {self.setting!r}, so its "
                "evidence means something else"
            )
        return Positions(self.setting, self.counts.plus(other.counts))

    def _taught(self, model: Model, feedback: Feedback) -> "Positions":
        rows, known = len(feedback.arms), self.counts.table[:, :, 1].sum()
        if rows <= FEW_ROWS or 10 * feedback.weights.sum() < known:
            return self._counted(feedback, _strata(model, feedback))
        # The predictions need the log, and learning that needs the chances. So they take turns.
        sample = feedback.take(np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS]))
        guess, trials = self._counted(sample, _arm_names(model, sample)), 0
        while True:
            with _on_trial(model, guess.discounted(sample)):
                before, guess = guess, self._counted(sample, _strata(model, sample))
                trials += 1
                if trials == MOST_TRIALS or np.allclose(guess.chances, before.chances, 0.02):
                    whole = rows <= MOST_ROWS
                    return guess if whole else self._counted(feedback, _strata(model, feedback))

    def _counted(self, feedback: Feedback, strata: Floats) -> "Positions":
        assert feedback.slots is not None
        counts = slots.tabulate(strata, feedback.slots, feedback.outcomes, feedback.weights)
        return Positions(self.setting, self.counts.plus(counts))

    def discounted(self, feedback: Feedback) -> Feedback:
        """Outcomes with no slot count as the first slot's."""
        at = np.zeros_like(feedback.arms) if feedback.slots is None else feedback.slots
        weights, exposures = self.discount(at, feedback.outcomes, feedback.weights, feedback.seen)
        return replace(feedback, weights=weights, exposures=exposures)


def read_positions(positions: Any, counts: dict[str, Any] | None = None) -> Positions:
    """The argument of an agent, and any counts that were saved with it."""
    if counts is not None:
        return Positions("learn", _checked(slots.SlotCounts(**counts)))
    if positions is None or (isinstance(positions, str) and positions in ("learn", "cascade")):
        return Positions(positions)
    record = labels.read_record(positions)
    if record and not labels.is_default(record[0]):
        raise ValueError(f"positions has the labels {record[0]!r:.80}: pass a list, top slot first")
    chances = as_array(record[1] if record else positions)
    if chances.ndim != 1 or not len(chances):
        raise ValueError(
            "positions must be None, 'learn', 'cascade' or each slot's chance of being seen, got "
            f"{positions!r:.80}"
        )
    return Positions(tuple(in_range("positions", chances, 1e-6, 1).tolist()))


def _checked(counts: slots.SlotCounts) -> slots.SlotCounts:
    strata, width = len(counts.strata), min(counts.slots, MOST_LEARNED)
    if (
        [array.shape for array in counts] != [(strata,), (strata, width, 2), (width, width), (2,)]
        or not (width and (np.diff(counts.strata) > 0).all())
        or not all(((array >= 0) & (array < np.inf)).all() for array in counts[1:])
    ):
        raise ValueError("its counts by slot hold impossible numbers")
    return counts


def _reached(at: Ints, y: Floats) -> Any:
    """Whether no slot above had a click. Each slate's outcomes must stand together, in order."""
    follows = (at == 0) | (np.diff(at, prepend=-1) == 1)
    if not follows.all():
        row = int(follows.argmin())
        raise ValueError(
            "positions='cascade' needs each slate's rows together, in the order of their slots "
            f"from 0, but row {row} has slot {at[row]}. Sort the log by request and then by slot"
        )
    earlier = np.cumsum(y != 0) - (y != 0)
    return earlier == earlier[np.arange(len(at)) - at]


@contextmanager
def _on_trial(model: Model, feedback: Feedback) -> Iterator[None]:
    """The model has learned this feedback only within the block."""
    undo, memo = Undo(), dict[int, Any]()
    try:
        for learner in model.learners():
            if isinstance(learner, Adapter):  # an update would trust it, and keep no copy
                learner.checkpoint(undo, memo)
        model.learn(undo, feedback)
        yield
    finally:
        undo.roll_back()


def _reads_contexts(model: Model, feedback: Feedback) -> bool:
    return not feedback.contexts.constant and any(each.reads_features for each in model.learners())


def _arm_names(model: Model, feedback: Feedback) -> Floats:
    """A number for each outcome's arm that is the same in every process, or 0 if it is no arm."""
    tokens = feedback.candidates.tokens
    arms, index = np.unique(feedback.arms, return_inverse=True)
    names = [
        _name(token) if token in model.arms else 0.0
        for token in map(tokens.__getitem__, arms.tolist())
    ]
    return np.array(names)[index]


def _name(token: Any) -> float:
    return digest(str(token).encode(errors="surrogatepass"))


def _strata(model: Model, feedback: Feedback) -> Floats:
    """With contexts, views are alike if the model expects about the same of them."""
    bands: Floats = np.log(np.maximum(np.abs(model.predictions(feedback)), 1e-100)) // BAND
    return bands + _arm_names(model, feedback) if len(model.arms) <= FEW_ARMS else bands
