"""Notice when clicks are reported ahead of misses, as when a nightly job sends the zeros.

Until the misses have come, the outcomes would look like a jump to a rate of 1, and then to 0.
"""

from typing import NamedTuple

UNLIKELY = 12.0
"""A run of hits came out of order if this many misses were to be expected among them."""

STRAGGLING = 0.05
"""Once its misses begin, a run is over when it has grown by this share, if not before."""


class Arrivals(NamedTuple):
    """The weights of the outcomes that are not 0, or hits, and of those that are, or misses."""

    hits: float = 0.0
    misses: float = 0.0
    """Of the outcomes before the run."""
    run: float = 0.0
    """The latest hits in a row."""
    began: float = 0.0
    """The period of the first of them."""
    late_hits: float = 0.0
    late_misses: float = 0.0
    """What has come since the first miss after a long run."""
    due: float = 0.0
    """How many of the choices from before that miss still have no outcome."""
    is_over: bool = False

    @property
    def waiting(self) -> bool:
        """Whether the outcomes since the run began must not be judged yet."""
        return bool(self.late_misses) or self.run * _share(self.misses, self.hits) > UNLIKELY

    @property
    def out_of_order(self) -> bool:
        """Whether the run's own misses show that it came ahead of them."""
        return self.run * _share(self.late_misses, self.run + self.late_hits) > UNLIKELY

    def plus(self, hits: float, misses: float, now: float, owed: float) -> "Arrivals":
        """With one call's outcomes, after which `owed` choices still have none."""
        if not (misses or self.late_misses):
            run = self.run + hits
            too_few_owed = owed <= run * _share(self.misses, self.hits) / 2
            began = self.began if self.run else now
            return Arrivals(self.hits, self.misses, run, began, is_over=too_few_owed)
        if self.run <= UNLIKELY:
            return Arrivals(self.hits + self.run + hits, self.misses + misses)
        due = self.due - hits - misses if self.late_misses else owed
        late_hits, late_misses = self.late_hits + hits, self.late_misses + misses
        is_over = due <= 0 or late_hits > STRAGGLING * self.run
        return self._replace(late_hits=late_hits, late_misses=late_misses, due=due, is_over=is_over)

    def after_run(self) -> "Arrivals":
        return Arrivals(self.hits + self.run + self.late_hits, self.misses + self.late_misses)


def _share(misses: float, hits: float) -> float:
    return misses and misses / (hits + misses)
