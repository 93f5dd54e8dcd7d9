"""What `evaluate` and `replay` return."""

from dataclasses import astuple, dataclass, field

from bayesarms.core import Estimate, display
from bayesarms.core.types import Ints


@dataclass(frozen=True, repr=False)
class Evaluation(display.PrintsAsTable):
    """Three estimates of what a policy earns per decision, and whether the log can support them.

    Attributes:
        ipw: Inverse probability weighting: unbiased, and the noisiest.
        snipw: The same, divided by the mean weight. Its value is NaN if no row has any weight.
        dr: Doubly robust: a reward model's answer, corrected by its weighted errors.
        effective_sample_size: How many rows of the target's own traffic the log is worth.
        reasons: Why the estimates are not reliable, a sentence each. Empty if they are.
        level: The intervals' level.
        slots: For slates, each slot's own evaluation, by its number. The estimates above are then
            their total, and the effective sample size their least.
        gain: With a `baseline`, the target's mean reward less the baseline's. Otherwise None.

    >>> from bayesarms.evaluation import evaluate
    >>> result = evaluate({"A": 1.0}, arm=["A", "B"], reward=[1, 0], probability=0.5)
    >>> result.ipw.value, result.reliable
    (1.0, False)
    """

    ipw: Estimate
    snipw: Estimate
    dr: Estimate
    effective_sample_size: float
    reasons: tuple[str, ...]
    level: float
    slots: dict[int, "Evaluation"] = field(default_factory=dict, hash=False, kw_only=True)
    gain: Estimate | None = field(default=None, kw_only=True)

    @property
    def reliable(self) -> bool:
        """Whether no check found a reason to doubt the estimates."""
        return not self.reasons

    def _table(self) -> tuple[list[str], list[list[str]]]:
        named = {"ipw": self.ipw, "snipw": self.snipw, "dr": self.dr}
        if len(self.slots) > 1:
            named = {f"{name}, total": estimate for name, estimate in named.items()}
            named |= {f"dr, slot {slot}": own.dr for slot, own in self.slots.items()}
        elif self.slots:
            named = {f"{name}, slot {min(self.slots)}": e for name, e in named.items()}
        named |= {"gain over baseline": self.gain} if self.gain else {}
        rows = [[name, *display.interval_as_text(*astuple(e))] for name, e in named.items()]
        return ["estimator", "value", "lower", "upper"], rows

    def _notes(self) -> list[str]:
        facts = f"{100 * self.level:g}% intervals. Effective sample size "
        verdict = "Reliable." if self.reliable else "Not reliable:"
        reasons = (f"- {reason}" for reason in self.reasons)
        return [f"{facts}{self.effective_sample_size:,.1f}. {verdict}", *reasons]


@dataclass(frozen=True, repr=False)
class Replay(Evaluation):
    """An `Evaluation` of an agent that learns.

    Attributes:
        decisions: How many decisions the run stands for. The estimates are its mean over them.
        learned: The numbers of the log's rows that it learned, in order.

    >>> from bayesarms import Agent, Arm, BetaBernoulli, ThompsonSampling
    >>> from bayesarms.evaluation import replay
    >>> agent = Agent([Arm("A", learner=BetaBernoulli())], ThompsonSampling())
    >>> replay(agent, arm="A", reward=[1, 0], probability=1).learned
    array([0, 1])
    """

    decisions: int
    learned: Ints = field(compare=False)

    def _notes(self) -> list[str]:
        return [f"The mean over the agent's next {self.decisions:,} decisions.", *super()._notes()]
