"""`ArmFeatures` and `HashedFeatures`: what a user gives a shared model to make its featurizer."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from scipy import sparse

from bayesarms.core import CandidateSet, Contexts, HasParameters, checks, differing
from bayesarms.core.types import Matrix, Table, Transformer
from bayesarms.features._crossed import CrossedFeaturizer
from bayesarms.features._featurizer import Featurizer, SharedLearner
from bayesarms.features._function import FunctionFeaturizer
from bayesarms.features._hashed import HashedFeaturizer
from bayesarms.features._raw import RawFeaturizer
from bayesarms.inputs import check_transformer, read_catalogue, read_tokens

MOST_IDENTITIES = 500
"""Past this many rows of table, a weight for each arm would crowd a full covariance."""


class ArmFeatures(HasParameters):
    """Features from the context, the arm's row of `table`, their products, and the arm's identity.

    With no table, each arm gets its own weights on the context, besides the shared ones. With no
    table and no arms, the features are the columns of each request's `candidates`.

    Args:
        table: Numbers that describe each arm: a dict from token to features, a pandas frame
            indexed by token, a polars or Arrow table with the tokens in its first column, or an
            array with a row per arm. It may list arms that are added later. For an
            `AutoLearner` it may also hold text, dates, tags, embeddings and gaps.
        interactions: Multiply the context by the arm's features. Without that, every context
            ranks the arms alike.
        transformer: A fitted scikit-learn transformer of the contexts, applied once per call.
        identity: Give each arm a weight of its own, for what its features miss. By default yes,
            unless the agent starts with no arms, or the table has over 500 rows and the learner a
            full covariance. By default, an `AutoLearner` hashes the tokens of any other items.

    Raises:
        ValueError: If nothing tells the arms apart; or at first use, if the table is not all
            numbers or it is not clear which row is whose.

    >>> ArmFeatures({"hat": [2.0], "cap": [3.0]}, identity=False)([[10.0]], ["cap"])
    array([[ 1., 10.,  3., 30.]])
    """

    def __init__(
        self,
        table: Table | Mapping[Any, object] | None = None,
        *,
        interactions: bool = True,
        transformer: Transformer | None = None,
        identity: bool | None = None,
    ) -> None:
        check_transformer(transformer)
        if table is None and identity is False:
            raise ValueError(
                "With no table and identity=False, nothing tells the arms apart. For an agent "
                "with no arms, ArmFeatures() has no identities as it is"
            )
        self.table, self.interactions = table, interactions
        self.transformer, self.identity = transformer, identity
        self._made: Any = None  # the featurizer of its agent, or of earlier calls
        self._in_agent = False

    def __call__(self, X: Table, tokens: Iterable[Any]) -> Matrix:
        """The features of pairs. Once an agent has this featurizer, its learner reads just these.

        Args:
            X: The contexts, of shape (rows, features). One row serves every token.
            tokens: The arm of each row.

        Returns:
            An array of shape (rows, weights), which is sparse if X is.

        Raises:
            ValueError: If a token is not in the table, or is no arm of the agent.
        """
        tokens = read_tokens("tokens", tokens)
        featurizer: Any = self._made or self._featurizer([*dict.fromkeys(tokens)], False, False)
        contexts = self._read_call(featurizer, X, tokens)
        for token in tokens:
            if self._in_agent and token not in featurizer.numbers:
                raise ValueError(f"The agent that has this featurizer has no arm {token!r}")
            featurizer.add(token)
        featurizer.bind(contexts, items := CandidateSet(tokens))
        self._made, found, matrix = featurizer, featurizer.locate(items), contexts.features.matrix
        pairs = featurizer.sparse_pairs(matrix, found["numbers"], found["table"])
        return pairs if sparse.issparse(matrix) else pairs.toarray()

    def __repr__(self) -> str:
        table = "None" if self.table is None else f"<{type(self.table).__name__}>"
        return (
            f"ArmFeatures({table}, interactions={self.interactions}, "
            f"transformer={self.transformer!r}, identity={self.identity})"
        )

    def _copy(self) -> Self:
        """The same settings, table and fitted transformer, apart from any agent."""
        twin = copy(self)
        twin._made, twin._in_agent = None, False
        return twin

    __sklearn_clone__ = _copy

    def _change(self, changes: dict[str, Any]) -> None:
        if not (names := differing(changes, self.get_params(deep=False))):
            return
        if self._in_agent:
            raise ValueError(
                "An agent's weights depend on this featurizer. Change it through the agent, as in "
                f"agent.set_params(arm_featurizer__{names[0]}=...)"
            )
        super()._change(changes)
        self._made = None

    def _featurizer(self, tokens: Sequence[Any], diagonal: bool, raw: bool) -> Featurizer:
        """A new featurizer for these arms. `raw` says that the learner makes its own features."""
        table = None if self.table is None else read_catalogue(self.table, tokens)
        identity = bool(self.identity or (self.identity is None and tokens))
        if self.identity is None and table is not None and len(table) > MOST_IDENTITIES:
            identity = identity and diagonal
        featurizer = self._blank(identity, raw)
        if table is not None:
            featurizer.set_catalogue(table)
        return featurizer

    def _blank(self, identity: bool, raw: bool) -> Featurizer:
        if not raw:
            return CrossedFeaturizer(bool(self.interactions), identity)
        featurizer = RawFeaturizer(bool(self.interactions), identity)
        featurizer.reads_tokens = self.identity is None
        return featurizer

    def _read_call(self, featurizer: Featurizer, X: Any, tokens: list[Any]) -> Contexts:
        """The contexts of a direct call, with a row for each token."""
        if isinstance(featurizer, RawFeaturizer):
            raise TypeError("An AutoLearner makes its own features, so there are none to give here")
        contexts = featurizer.read_contexts(X, self.transformer)
        if contexts.rows == 1:
            contexts = contexts.take(np.zeros(len(tokens), dtype=int))
        checks.same_length(len(tokens), "tokens", X=contexts.rows)
        return contexts


MOST_BITS = 26


class HashedFeatures(ArmFeatures):
    """Hashes the raw columns of a user and of an item, the item's token, and their crosses.

    Columns may hold text, categories, numbers, dates, tags, embeddings and gaps. They count by
    name, in any order, and the hashes are the same in every process. The features are scaled for a
    learner's default prior, so use `BayesianGLM(covariance="diagonal")` as it is. An `AutoLearner`
    makes its own features, and gets the columns just as it would from `ArmFeatures`.

    Args:
        bits: There are `2 ** bits` weights of 16 bytes, however many values come. At most 26.
        interactions: Cross each of the user's columns with each of the item's and with its token.
            Without that, every user ranks the items alike.
        table: The arms' columns, as for `ArmFeatures`. Candidates bring their own.

    Raises:
        ValueError: If `bits` is out of range.

    >>> features = HashedFeatures(bits=16)
    >>> features([{"city": "Leeds"}], ["hat", "cap"], {"colour": ["red", None]}).shape
    (2, 65536)
    """

    def __init__(
        self,
        bits: int = 20,
        interactions: bool = True,
        *,
        table: Table | Mapping[Any, object] | None = None,
    ) -> None:
        super().__init__(table, interactions=interactions)
        self.bits = checks.integer("bits", bits)
        if self.bits > MOST_BITS:
            raise ValueError(f"bits must be at most {MOST_BITS}, which takes 1 GiB, got {bits}")

    def __call__(
        self, X: Table, tokens: Iterable[Any], candidates: Mapping[Any, Any] | None = None
    ) -> Matrix:
        """The features of pairs, as an agent's learner reads them.

        Args:
            X: The users, of shape (rows, columns). One row serves every token.
            tokens: The item of each row.
            candidates: The items' columns by name, each with a value for each token. By default,
                the tokens' rows of `table`.

        Returns:
            A sparse array of shape (rows, 2 ** bits).

        Raises:
            ValueError: If the lengths differ, or a value cannot be hashed.
        """
        items = CandidateSet(read_tokens("tokens", tokens))
        featurizer: Any = self._made or self._featurizer([], True, False)
        contexts = self._read_call(featurizer, X, items.tokens)
        if candidates is not None and (columns := dict(candidates)):
            lengths = {f"column {name!r}": len(column) for name, column in columns.items()}
            checks.same_length(len(items), "tokens", **lengths)
            values = np.column_stack([np.fromiter(column, object) for column in columns.values()])
            items = CandidateSet(items.tokens, values, tuple(columns))
        table = featurizer.locate(items)["table"]
        return featurizer.bound_to(items).hash(contexts, table).tocsr()

    def __repr__(self) -> str:
        table = "" if self.table is None else f", table=<{type(self.table).__name__}>"
        return f"HashedFeatures(bits={self.bits}, interactions={self.interactions}{table})"

    def _blank(self, identity: bool, raw: bool) -> Featurizer:
        if raw:
            return super()._blank(identity, raw)
        return HashedFeaturizer(bool(self.interactions), self.bits)


def make_featurizer(
    given: Any, tokens: Sequence[Any], learner: SharedLearner, raw: bool, earlier: Featurizer | None
) -> tuple[Any, Featurizer]:
    """The featurizer for an agent's `arm_featurizer`, and that argument as the agent keeps it.

    Weights that have been learned must keep their meaning. So it is the learner's `earlier`
    featurizer if that fits, or else the one that made the features when `given` was called.
    """
    if not callable(given):
        raise TypeError(f"arm_featurizer must be callable, got {given!r}")
    if type(given).__call__ not in (ArmFeatures.__call__, HashedFeatures.__call__):
        return given, FunctionFeaturizer(given)
    featurizer, learned = (
        given._featurizer(tokens, learner.diagonal, raw),
        learner.learned_columns(),
    )
    if earlier and not (any(earlier.differences(featurizer)) or earlier.redescribed(featurizer)):
        earlier.catalogue.update(featurizer.catalogue)
        featurizer = earlier
    elif type(given._made) is type(featurizer) and (
        not earlier if learned else not given._in_agent
    ):
        featurizer = copy(given._made)
    elif learned and (earlier or featurizer.identity):
        raise ValueError(
            "The learner was fitted on other features than this ArmFeatures makes. Pass the "
            "featurizer that made them, or a learner with no evidence"
        )
    return attach(given, featurizer), featurizer


def attach(given: Any, featurizer: Featurizer) -> Any:
    """An `arm_featurizer` whose calls go to this featurizer: a copy, if it has an agent already."""
    if not isinstance(featurizer, FunctionFeaturizer):
        given = copy(given) if given._in_agent else given
        given._made, given._in_agent = featurizer, True
    return given
