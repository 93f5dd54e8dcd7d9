"""Who is winning, how surely, and whether the test can stop."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal

import numpy as np

from bayesarms.agents._plot import plot_posteriors
from bayesarms.agents.budget import BudgetStatus
from bayesarms.core import Contexts, checks, display
from bayesarms.core.types import ALL, Floats, Token
from bayesarms.inputs import token_frame
from bayesarms.learners import sure_of_equal_outcomes
from bayesarms.models import CandidateView, Model, Widen, reported_marginals
from bayesarms.models.time import Change
from bayesarms.posteriors import Marginals, best_arm

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_INTEGRATED = 64
"""Quadrature takes time in the square of the number of arms, so more than this are sampled."""

MOST_PRINTED, MOST_PLOTTED = 50, 10

_COLUMNS = ("observations", "mean", "lower", "upper", "p_best", "expected_loss")


@dataclass(frozen=True, eq=False, repr=False)
class Summary(display.PrintsAsTable, Generic[Token]):
    """The posteriors at one moment, with an entry for each arm, in units of the reward functions.

    Attributes:
        tokens: The arms.
        observations: How many outcomes each has seen, after weights and decay.
        mean: The posterior mean.
        lower: The lower end of the central credible interval.
        upper: Its upper end.
        p_best: The probability of being the best arm.
        expected_loss: What one decision is expected to lose by this arm, against the best. It
            is huge while some posterior is too vague to have a mean, and infinite until a
            `ZeroInflated` has seen a sale or an `AutoLearner` ten outcomes, not all equal.
        level: The interval's level.
        changes: The agent's `changes_`. The latest is printed under the table.
        budget: Its `budget_`, which is printed too.

    >>> from bayesarms import Agent, Arm, BetaBernoulli, ThompsonSampling
    >>> agent = Agent([Arm(t, learner=BetaBernoulli()) for t in "AB"], ThompsonSampling())
    >>> agent.update_counts(["A", "B"], successes=[30, 60], trials=1000)
    >>> summary = agent.summary()
    >>> summary.best, summary.can_stop(max_loss=0.001)
    ('B', True)
    """

    tokens: list[Token]
    observations: Floats
    mean: Floats
    lower: Floats
    upper: Floats
    p_best: Floats
    expected_loss: Floats
    level: float
    changes: tuple[Change, ...] = ()
    budget: BudgetStatus | None = None
    _quantiles: Floats = field(kw_only=True)  # of the plotted arms

    @property
    def best(self) -> Token:
        """The arm to keep if the test stopped now: it has the highest mean and the least loss."""
        return self.tokens[int(np.lexsort((self.expected_loss, -self.mean))[0])]

    def can_stop(self, max_loss: float) -> bool:
        """Whether keeping `best` is expected to lose at most `max_loss` per decision.

        Args:
            max_loss: The loss that you would not care about, in units of the rewards.

        Returns:
            True if the test can stop.
        """
        return bool(self.expected_loss.min() <= checks.number("max_loss", max_loss, 0))

    def to_frame(self, backend: Literal["pandas", "polars"] = "pandas") -> Any:
        """A frame with a row for each arm.

        Args:
            backend: The library to make it with.

        Returns:
            The column `token`, and one for each array of the summary.
        """
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return token_frame(self.tokens, columns, backend)

    def plot(self) -> "Figure":
        """Draw the posterior densities of the arms, or of the ten with the highest means.

        Returns:
            A matplotlib figure. It needs the `plot` extra.
        """
        shown = _leaders(self.mean, MOST_PLOTTED)
        labels = [f"{self.tokens[i]} ({_percent(self.p_best[i], 0)})" for i in shown]
        return plot_posteriors(labels, best_arm.LEVELS, self._quantiles)

    def _notes(self) -> list[str]:
        return [str(note) for note in (*self.changes[-1:], self.budget) if note]

    def _table(self) -> tuple[list[str], list[list[str]]]:
        rows = [
            [
                str(self.tokens[i]),
                f"{self.observations[i]:,.{int(self.observations[i] < 100)}f}".removesuffix(".0"),
                *display.interval_as_text(self.mean[i], self.lower[i], self.upper[i]),
                _percent(self.p_best[i], 1),
                display.number_as_text(self.expected_loss[i]),
            ]
            for i in _leaders(self.mean, MOST_PRINTED)
        ]
        if hidden := len(self.tokens) - len(rows):
            rows.append([f"({hidden:,} more)", *[""] * len(_COLUMNS)])
        return ["arm", *_COLUMNS], rows


def summarise(model: Model, contexts: Contexts, level: float, widen: Widen | None) -> Summary[Any]:
    """Integrate where the arms are independent and their quantiles known, and otherwise sample."""
    view: CandidateView[Any] = CandidateView(
        model, contexts, model.candidates, ALL, np.random.default_rng(0)
    )
    ends = np.array([1 - level, 1 + level]) / 2
    reported = reported_marginals(model, contexts, model.candidates, widen)
    marginals = reported if widen or reported.widened else view.marginals
    interval = _known_quantiles(reported, ends)
    few = model.independent and len(view) <= MOST_INTEGRATED
    integrated = few and best_arm.integrable(grid := _known_quantiles(marginals, best_arm.LEVELS))
    if integrated:
        p_best, loss, average = best_arm.from_quantiles(grid)
    else:
        size = int(np.clip(2**22 // model.cost(contexts, len(view)), 500, 100_000))
        grid = marginals.sample(view.rng, 1, size)[:, 0]
        p_best, loss, average = best_arm.from_draws(grid)
        unknown = np.isnan(interval).any(axis=1)
        interval[unknown] = np.quantile(grid[unknown], ends, axis=1).T

    probes = _known_quantiles(view.marginals, best_arm.PROBES)
    average = np.where(best_arm.has_no_mean(probes), probes[:, 0], average)  # then the median
    known = view.marginals.mean()[:, 0]
    mean = np.where(np.isnan(known), average, known)
    # Losses differ exactly as means do, so one estimate gives them all, and in the right order.
    loss = loss[mean.argmax()] + (mean.max() - mean)
    if not reported.knows_unit:
        loss = np.full_like(loss, np.inf)
    mean = np.where(np.isnan(known), mean, reported.mean()[:, 0])
    _warn_of_equal_outcomes(model)

    plotted = grid[_leaders(mean, MOST_PLOTTED)]
    plotted = plotted if integrated else np.quantile(plotted, best_arm.LEVELS, axis=1).T
    tokens, (lower, upper) = [arm.action_token for arm in view], interval.T
    counts = view.counts[:, 0]
    return Summary(
        tokens,
        counts,
        mean,
        lower,
        upper,
        p_best,
        loss,
        level,
        model.timeline.watch.changes,
        _quantiles=plotted,
    )


def _warn_of_equal_outcomes(model: Model) -> None:
    learners = model.learners()
    if found := sure_of_equal_outcomes(learners):
        tokens = [model.candidates.tokens[i] for i in found[:5]]
        whose = f"the arms {tokens}" if len(learners) == len(model.arms) else "the shared model"
        display.warn(
            f"All the outcomes of {whose} were equal, so NormalInverseGammaRegressor takes them to "
            "have almost no noise, and this summary may be far too sure. For outcomes that are "
            "mostly 0, such as revenue, use ZeroInflated"
        )


def _percent(probability: float, decimals: int) -> str:
    """No evidence makes anything certain, so it never rounds up to 100%."""
    most = 1 - 10.0 ** -(decimals + 2)
    return f">{most:.{decimals}%}" if probability > most else f"{probability:.{decimals}%}"


def _leaders(mean: Floats, count: int) -> list[int]:
    """The indices of the highest means, in the arms' own order."""
    return sorted(np.argsort(-mean, kind="stable")[:count].tolist())


def _known_quantiles(marginals: Marginals, levels: Floats) -> Floats:
    """Of shape (arms, levels), with NaN for an arm that has no closed form."""
    return marginals.quantile(levels[:, None, None])[:, :, 0].T
