"""The featurizer that calls a user's function."""

from collections.abc import Callable
from typing import Any

from bayesarms.core import CandidateSet, Contexts, has_parameter
from bayesarms.core.types import Ints, Transformer
from bayesarms.features._featurizer import Featurizer, SharedLearner
from bayesarms.inputs import read_contexts


class FunctionFeaturizer(Featurizer):
    """Adapts a function of (X, tokens), which may also have a parameter called `candidates`.

    Contexts that come from a logged decision may hold the function's result as `transformed`.
    """

    most_held = 10_000_000  # the function may be slow, so it is called once if memory allows
    needs_features = False

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(interactions=True, identity=True)
        self.function, self.reads_candidates = function, has_parameter(function, "candidates")

    @property
    def awaits_columns(self) -> bool:
        return self.reads_candidates and not self.item_columns

    def read_contexts(self, X: Any, transformer: Transformer | None) -> Contexts:
        return read_contexts(X, self.columns, numeric=False)

    def pairs(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> Contexts:
        logged = contexts.transformed
        result = logged.raw if logged else self._call(contexts.raw, candidates, arms)
        try:
            pairs = read_contexts(result, learner.learned_columns(), not learner.accepts_frames)
        except ValueError as error:
            raise ValueError(f"arm_featurizer's result is the learner's X, and {error}") from None
        if pairs.rows != contexts.rows:
            raise ValueError(
                "arm_featurizer(X, tokens) must return one row for each row of X, paired with the "
                f"token at the same position: {contexts.rows} rows, but it gave {pairs.rows}"
            )
        return pairs

    def pairs_to_keep(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> Any:
        """A function that looks its items up may find other features by the time of the reward."""
        return (
            None if self.reads_candidates else self.pairs(learner, contexts, candidates, arms).raw
        )

    def bind(self, contexts: Contexts, candidates: CandidateSet) -> None:
        super().bind(contexts, candidates)
        self.features = self.columns

    def add(self, token: Any, features: Any = None) -> None:
        if features is not None:
            raise ValueError("features needs an arm_featurizer that is ArmFeatures with a table")
        self.numbers.setdefault(token, len(self.numbers))

    def _table(self, candidates: CandidateSet, numbers: Ints) -> Any:
        return None

    def _call(self, X: Any, candidates: CandidateSet, arms: Ints) -> Any:
        tokens, features = candidates.token_array[arms].tolist(), candidates.features
        if not self.reads_candidates:
            return self.function(X, tokens)
        columns = None
        if features is not None:
            names = candidates.names or range(features.shape[1])
            columns = dict(zip(names, features[arms].T, strict=True))
        return self.function(X, tokens, candidates=columns)
