"""The shapes of an `AutoLearner`'s evidence, and the limit on its memory."""

from bayesarms.features import Sharing
from bayesarms.learners.auto._state import SharedState

MOST_BYTES = 4 * 2**30


def most_features(columns: int) -> int:
    """How many the first rows can give, leaving dates, items and lists aside."""
    return min(columns, 350) + 353


def bytes_needed(arms: int, features: int, sharing: Sharing) -> int:
    return 40 * arms * sharing.own(features) * features  # a refit has five such arrays


def check_room(arms: int, features: int, sharing: Sharing) -> None:
    if (size := bytes_needed(arms, features, sharing)) > MOST_BYTES:
        raise ValueError(
            f"AutoLearner needs up to {size / 2**30:,.1f} GiB for {arms:,} arms with these "
            "columns, and the limit is 4 GiB. Use fewer, or describe the arms to a "
            "SharedModelAgent with ArmFeatures(table)"
        )


def evidence_shapes(state: SharedState, arm_count: int) -> dict[str, tuple[int, ...]]:
    """One learner's arrays. `fit` has each arm's noise and weight at the last refit."""
    features = len(state.encoding.groups)
    own = state.sharing.own(features)
    rest = features + 1 - own
    return {
        "number": (),
        "cross": (arm_count, own, features + 1),
        "rest": (arm_count if own == features else 1, rest, rest),
        "fit": (arm_count, 2),
    }
