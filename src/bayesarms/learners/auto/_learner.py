"""The learner that takes a table as it is, and outcomes in any unit."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bayesarms.core import Columns, Contexts
from bayesarms.core.types import Floats, Ints, Seed
from bayesarms.features import Family, Sharing
from bayesarms.inputs import cells, read_table
from bayesarms.learners._base import StackedLearner
from bayesarms.learners._estimator import RegressorMixin
from bayesarms.learners._stack import Evidence, Key, handle_of
from bayesarms.learners.auto._explained import explained
from bayesarms.learners.auto._ids import ID_SHAPES
from bayesarms.learners.auto._no_context import SHAPES, AnyOutcome, teach
from bayesarms.learners.auto._posterior import Adaptive
from bayesarms.learners.auto._sizes import check_room, evidence_shapes, most_features
from bayesarms.learners.auto._state import SharedState
from bayesarms.posteriors import Posterior


class AutoLearner(RegressorMixin, StackedLearner):
    """A nonlinear regression that encodes its own features and fits its own prior.

    X may be a frame, an array or a list of rows, with up to 5,000 columns of numbers, text,
    categories, booleans, dates, lists of tags and embeddings, and with gaps. Outcomes may be
    clicks, or amounts in any unit. The arms of an agent share one encoding and one prior, and learn
    together whatever affects them all. Context that makes no difference fades out as data comes.

    It holds its rows, with text hashed, until they have about 1,000 different contexts. It then
    keeps only sums and averages, and adds features for any new values that come.

    Args:
        random_state: Seeds `sample`. An agent draws from its own stream instead.

    Raises:
        ValueError: If a column is missing, or holds an infinite number or too long a list; or if
            the arms and columns would need more than 4 GiB.

    >>> X = [["phone", 20], ["laptop", None], ["phone", 50], ["laptop", 40]] * 50
    >>> learner = AutoLearner().fit(X, [10, 30, 10, 30] * 50)
    >>> learner.predict([["phone", 20], ["laptop", 40]]).round()
    array([10., 30.])
    """

    accepts_frames = True
    _nonnegative = ("fit", "outcomes")

    def __init__(self, *, random_state: Seed = None) -> None:
        self.random_state = random_state

    @property
    def feature_groups_(self) -> dict[str, float]:
        """How much each group of features matters: the fraction of the variance that it explains.

        The groups are `"identity"`, for how the arms differ whatever the context; `"context"`,
        for what moves all arms alike; `"item"`, for an arm's row of an `ArmFeatures` table; and
        `"interactions"`, for how the context changes the differences between arms. Only that
        last one makes context worth having. `"nonlinear"` is the part of all these that no
        straight line gives.
        """
        with handle_of(self).locked():
            posterior, state = self._fitted()
            family = state.encoding.roles[state.encoding.groups]
            kernel = family == Family.KERNEL
            paired = bool(state.sharing.items and state.sharing.interactions)
            sets = [
                family == Family.CONSTANT,
                np.isin(family, [Family.CONTEXT, Family.CONTEXT_CURVES]) | (kernel & (not paired)),
                np.isin(family, [Family.ITEM, Family.ITEM_CURVES]),
                (family == Family.PRODUCTS) | (kernel & paired),
                np.isin(family, [Family.CONTEXT_CURVES, Family.ITEM_CURVES, Family.KERNEL]),
            ]
            shared, own = explained(posterior, sets).tolist()
        return {
            "identity": own[0] * state.sharing.identity,
            "context": shared[1],
            "item": shared[2],
            "interactions": shared[3] + own[1],
            "nonlinear": shared[4] + own[4],
        }

    @property
    def feature_importances_(self) -> Floats:
        """The fraction of the variance that each column explains alone, of shape (columns,).

        In a shared model, the columns of the `ArmFeatures` table follow those of the contexts.
        """
        with handle_of(self).locked():
            posterior, state = self._fitted()
            columns = state.encoding.columns_of_groups[state.encoding.groups]
            sets = [columns == column for column in range(len(state.encoding.is_item))]
            return np.asarray(explained(posterior, sets).sum(axis=0))

    @property
    def encoding_fixed_(self) -> bool:
        """Whether it has fixed its encoding, and dropped the rows that it held."""
        with handle_of(self).locked():
            evidence = handle_of(self).evidence
            return evidence is not None and evidence.basis is not None

    @property
    def n_features_in_(self) -> int:
        """How many columns the contexts have."""
        with handle_of(self).locked():
            state = self._fitted()[1]
            return len(state.encoding.is_item) - state.sharing.items

    def fix_encoding(self) -> None:
        """Fix the encoding now, and drop the rows that are held. Their evidence stays."""
        with handle_of(self).locked():
            posterior, state = self._fitted()
            if not state.basis:
                posterior.fix()

    def stack_key(self) -> Key:
        return ("AutoLearner",)

    def make_posterior(self, learners: Sequence[Self], columns: Columns | None) -> Posterior:
        if columns == Columns(1) and all(handle_of(each).contextual is False for each in learners):
            return AnyOutcome(len(learners))
        return Adaptive(len(learners), columns)

    @staticmethod
    def merged(posterior: Posterior, rows: Ints, evidence: dict[str, Floats]) -> Posterior:
        """Sums can be turned into a regression's evidence exactly, but not the reverse.

        So learners that were taught with a constant X stay a regression in an `Agent` too.
        """
        if "amounts" not in evidence:
            posterior = _as_regression(posterior)
        elif not isinstance(posterior, AnyOutcome):
            teach(posterior, rows, evidence)
            return posterior
        posterior.merge(rows, evidence)
        return posterior

    def shapes_of(self, evidence: Evidence) -> dict[str, tuple[int, ...]]:
        if "amounts" in evidence.arrays:
            return dict(SHAPES)
        state = SharedState.from_arrays(evidence.shared or {})
        gaps = np.full((1, len(state.encoding.is_item)), cells.MISSING)
        state.encoding(cells.Cells(gaps))  # raises if its arrays do not agree
        shapes = evidence_shapes(state, arm_count=evidence.arrays["fit"].shape[1])
        return shapes | ID_SHAPES if "id_sums" in evidence.arrays else shapes

    def check_columns(self, columns: Columns, learners: int) -> None:
        if columns.width > 1:  # an agent with no context has one column, and needs no room
            check_room(learners, most_features(columns.width), Sharing())

    def fitted_prior(self, posterior: Any, rows: Ints) -> None:
        """There is nothing to do, since it refits its prior as it goes."""

    def _learns_clicks(self) -> bool:
        with handle_of(self).locked():
            return bool(handle_of(self).known()) and self._fitted()[1].binary

    def _read(self, X: Any, expected: Columns | None) -> Contexts:
        return read_table(X, expected)

    def _fitted(self) -> tuple[Adaptive, SharedState]:
        posterior = _as_regression(self._stack()[0].posterior)
        if not posterior.evidence:
            raise AttributeError(f"This {type(self).__name__} has not learned anything yet")
        posterior.solve()
        return posterior, posterior.state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _as_regression(posterior: Posterior) -> Adaptive:
    if isinstance(posterior, Adaptive):
        return posterior
    arms = np.arange(len(posterior.evidence["kinds"]))
    teach(regression := Adaptive(len(arms), Columns(1)), arms, posterior.evidence)
    return regression
