"""Who gets which arm, and why."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Generic, Literal

import numpy as np

from bayesarms.agents._engine import Engine
from bayesarms.core import display
from bayesarms.core.types import ALL, Floats, Token
from bayesarms.inputs import Condition, find_conditions, token_frame
from bayesarms.models import CandidateView

RUNS = 10_000
"""How often the policy runs in all, if its probabilities have no closed form."""

MOST_REASONS, MOST_ROWS, MOST_PRINTED = 3, 4_000, 50


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(display.PrintsAsTable, Generic[Token]):
    """How an agent would divide some rows among its arms, with an entry for each arm.

    Attributes:
        tokens: The arms.
        share: The fraction of the rows that each would get.
        mean: Its expected reward on the rows that it would get. NaN if it would get none.
        columns: The columns that most set those rows apart, the strongest first.
        reasons: What those rows tend to have there, such as `"age > 45"`.

    >>> from bayesarms import ContextualAgent
    >>> agent, X = ContextualAgent(["app", "web"]), [{"os": "ios"}, {"os": "linux"}] * 100
    >>> agent.update(X * 2, [1, 0] * 100 + [0, 1] * 100, arm=["app"] * 200 + ["web"] * 200)
    >>> agent.explain(X).reasons
    [['os is ios'], ['os is linux']]
    """

    tokens: list[Token]
    share: Floats
    mean: Floats
    columns: list[list[Hashable]]
    reasons: list[list[str]]

    def to_frame(self, backend: Literal["pandas", "polars"] = "pandas") -> Any:
        """A frame with a row for each arm.

        Args:
            backend: The library to make it with.

        Returns:
            The columns `token`, `share` and `mean`; and `columns` and `reasons`, as text.
        """
        texts: dict[str, list[Any]] = {"columns": self.columns, "reasons": self.reasons}
        joined = {name: [", ".join(map(str, x)) for x in lists] for name, lists in texts.items()}
        return token_frame(self.tokens, {"share": self.share, "mean": self.mean} | joined, backend)

    def _table(self) -> tuple[list[str], list[list[str]]]:
        rows = []
        for i in np.sort(np.argsort(-self.share)[:MOST_PRINTED]):
            mean = display.number_as_text(self.mean[i]) if self.share[i] else ""
            rows.append(
                [str(self.tokens[i]), f"{self.share[i]:.1%}", mean, ", ".join(self.reasons[i])]
            )
        return ["arm", "share", "mean", "who gets it"], rows


def explain(engine: Engine[Token], X: Any, candidates: Any, offset: Any) -> Explanation[Token]:
    request, rng = engine.request(X, None, None, candidates, offset), np.random.default_rng(0)
    contexts, offered = request.contexts, request.candidates
    if not contexts.rows or offered.spans is not None:
        raise ValueError("explain needs at least one row, and one list of candidates for all rows")
    chances = engine.chooser(request, rng).probabilities(max(RUNS // contexts.rows, 16))[:, 0]
    view: CandidateView[Token] = CandidateView(engine.model, contexts, offered, ALL, rng)
    means = np.hstack([part.means + np.zeros(part.rows) for part in view.chunks(1)]).T
    weights = np.where(totals := chances.sum(axis=0), totals, np.nan)
    rows = np.sort(rng.permutation(contexts.rows)[:MOST_ROWS])
    conditions = find_conditions(contexts.take(rows))
    holds = np.reshape([each.holds for each in conditions], (-1, len(rows))).astype(np.float32)
    found = [_reasons(conditions, holds, each) for each in chances[rows].T]
    columns = [[*dict.fromkeys(column for column, _ in each)] for each in found]
    reasons = [[*dict.fromkeys(text for _, text in each)] for each in found]
    mean = (chances * means).sum(axis=0) / weights
    return Explanation([*offered.tokens], totals / contexts.rows, mean, columns, reasons)


def _reasons(
    conditions: list[Condition], holds: Any, chances: Floats
) -> list[tuple[Hashable, str]]:
    """Forward selection, in a regression of an arm's chances on the conditions."""
    found: list[tuple[Hashable, str]] = []
    if not conditions or chances.std() < 0.02:
        return found
    holds, left = holds - holds.mean(axis=1, keepdims=True), chances - chances.mean()
    least = left @ left * max(0.05, min(15 / len(left), 0.9))  # more than chance would explain
    while len(found) < MOST_REASONS:
        sizes = np.sqrt(np.vecdot(holds, holds) + 1e-3)
        effects = holds @ left.astype(np.float32) / sizes
        best = int(np.argmax(effects**2 * (1 + 1e-3 * np.sign(effects))))  # "is" before "is not"
        if effects[best] ** 2 < least:
            break
        column, _, true, false = conditions[best]
        found.append((column, true if effects[best] > 0 else false))
        axis = holds[best] / sizes[best]
        holds, left = holds - np.outer(holds @ axis, axis), left - axis * effects[best]
    return found
