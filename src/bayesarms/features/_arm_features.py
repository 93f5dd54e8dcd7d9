"""The features of each pair of context and arm, for a model that all arms share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bayesarms.core import Contexts, checks
from bayesarms.core.types import Matrix, Table, Transformer
from bayesarms.features._catalogue import read_catalogue
from bayesarms.features._layout import Layout
from bayesarms.inputs import (
    check_transformer,
    read_contexts,
    read_table,
    read_tokens,
    read_transformed,
)

MOST_IDENTITIES = 500
"""Past this many rows of table, a weight for each arm would crowd a full covariance."""


class ArmFeatures:
    """Features from the context, the arm's row of `table`, their products, and the arm's identity.

    With no table, each arm gets its own weights on the context, besides the shared ones. With no
    table and no arms, the features are the columns of each request's `candidates`.

    Args:
        table: Numbers that describe each arm: a dict from token to features, a pandas frame
            indexed by token, a polars or Arrow table with the tokens in its first column, or an
            array with a row per arm. It may list arms that are added later. For an
            `AutoLearner` it may also hold text, dates and gaps.
        interactions: Multiply the context by the arm's features. Without that, every context
            ranks the arms alike.
        transformer: A fitted scikit-learn transformer of the contexts, applied once per call.
        identity: Give each arm a weight of its own, for what its features miss. By default yes,
            unless the agent starts with no arms, or the table has over 500 rows and the learner a
            full covariance.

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
        self.own_layout: Layout | None = None
        self.in_agent = False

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
        layout = self.own_layout or self._layout([*dict.fromkeys(tokens)], True)
        if layout.raw:
            raise TypeError("An AutoLearner makes its own features, so there are none to give here")
        contexts = self._read(X, layout)
        matrix = contexts.features.matrix
        if matrix.shape[0] == 1:
            matrix = matrix[np.zeros(len(tokens), dtype=int)]
        checks.same_length(len(tokens), "tokens", X=matrix.shape[0])
        for token in tokens:
            if self.in_agent and token not in layout.numbers:
                raise ValueError(f"The agent that has this featurizer has no arm {token!r}")
            layout.add(token)
        layout.columns, layout.features = contexts.columns, contexts.features.columns
        numbers = layout.numbers_of(tokens)
        self.own_layout, pairs = layout, layout.pairs(matrix, numbers, layout.table[numbers])
        return pairs if sparse.issparse(matrix) else pairs.toarray()

    def __repr__(self) -> str:
        table = "None" if self.table is None else f"<{type(self.table).__name__}>"
        return (
            f"ArmFeatures({table}, interactions={self.interactions}, "
            f"transformer={self.transformer!r}, identity={self.identity})"
        )

    def _read(self, X: Any, layout: Layout) -> Contexts:
        if self.transformer is None:
            return (read_table if layout.raw else read_contexts)(X, layout.columns)
        return read_transformed(
            X, layout.columns, self.transformer, layout.features, not layout.raw
        )

    def _layout(self, tokens: Sequence[Any], full_covariance: bool, raw: bool = False) -> Layout:
        if self.table is None:
            return Layout({}, 0, None, bool(self.interactions), bool(tokens or self.identity))
        keys, matrix, names = read_catalogue(self.table, tokens, raw)
        identity = self.identity
        if identity is None:
            identity = bool(tokens) and (len(keys) <= MOST_IDENTITIES or not full_covariance)
        catalogue = dict(zip(keys, matrix, strict=True))
        return Layout(catalogue, matrix.shape[1], names, bool(self.interactions), bool(identity))
