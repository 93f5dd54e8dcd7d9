"""Random sequences of calls against a model that keeps a plain list of what was seen."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from numpy.testing import assert_allclose

from tests.support import KINDS, add_arm, beliefs, make_agent, pull, ridge, update

TOKENS = "ABCDE"
tokens, outcomes = st.sampled_from(TOKENS), st.sampled_from([0, 1, 0.25])


class Machine(RuleBasedStateMachine):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.agent = kind, make_agent(kind)
        self.arms = {token: SimpleNamespace(token=token) for token in "ABC"}
        self.seen = []  # rows of (arm, outcome, weight)
        self.latest = self.shape = None
        self.unanswered = []  # the shapes of the pulls since the last update

    @rule(rows=st.integers(1, 3), top_k=st.sampled_from([None, 2]), offer=st.sets(tokens))
    def pull(self, rows, top_k, offer):
        offer = offer & set(self.arms)
        chosen = np.array(pull(self.agent, rows, top_k=top_k, available=offer or None))
        assert set(chosen.flat) <= (offer or set(self.arms))
        self.latest, self.shape = [self.arms[token] for token in chosen.flat], chosen.shape
        self.unanswered.append((rows, chosen.size))

    @precondition(lambda self: self.latest)
    @rule(y=st.lists(outcomes, min_size=6, max_size=6))
    def reward_the_latest(self, y):
        y = np.reshape(y[: len(self.latest)], self.shape)
        if len(y) > 1 and self.unanswered[-2:] == [(len(y), y.size)] * 2:
            with pytest.raises(ValueError, match=r"arm=|removed"):
                update(self.agent, y)
        elif self.kind == "shared" or all(self.arms.get(arm.token) is arm for arm in self.latest):
            update(self.agent, y)
            self.unanswered = []
            self.seen += [(arm, value, 1) for arm, value in zip(self.latest, y.flat, strict=True)]
        else:
            with pytest.raises(ValueError, match="removed"):
                update(self.agent, y)

    @rule(log=st.lists(st.tuples(tokens, outcomes, st.integers(0, 3)), min_size=1, max_size=4))
    def learn_a_log(self, log):
        names, y, weight = map(list, zip(*log, strict=True))
        if set(names) <= set(self.arms):
            update(self.agent, y, weight, arm=names)
            self.unanswered = []
            self.seen += [(self.arms[token], *rest) for token, *rest in log]
        else:
            with pytest.raises(ValueError, match="no arm"):
                update(self.agent, y, weight, arm=names)

    @rule(token=tokens)
    def add_or_remove(self, token):
        if token not in self.arms:
            add_arm(self.agent, token)
            self.arms[token] = SimpleNamespace(token=token)
        elif len(self.arms) > 1:
            self.agent.remove_arm(token)
            del self.arms[token]

    @rule(rate=st.sampled_from([0, 0.5, 0.9]))
    def decay(self, rate):
        self.agent.decay(decay_rate=rate)
        self.seen = [(arm, y, weight * rate) for arm, y, weight in self.seen]

    @rule()
    def pickle(self):
        self.agent = pickle.loads(pickle.dumps(self.agent))

    @invariant()
    def agrees_with_the_list(self):
        assert [arm.action_token for arm in self.agent.arms] == list(self.arms)
        y, weight = np.reshape([row[1:] for row in self.seen], (-1, 2)).T
        if self.kind == "shared":  # a token keeps its weights, even when its Arm is replaced
            mine = [[row[0].token == token for row in self.seen] for token in self.arms]
        else:
            mine = [[row[0] is arm for row in self.seen] for arm in self.arms.values()]
        counts, totals = np.dot(mine, weight), np.dot(mine, weight * y)
        means = {"plain": (1 + totals) / (2 + counts), "contextual": totals / (1 + counts)}
        X = self.features([row[0].token for row in self.seen])
        means["shared"] = self.features(self.arms) @ ridge(X, y, weight)[0]
        got = beliefs(self.agent)
        assert_allclose(got.counts[:, 0], counts, atol=1e-12)
        assert_allclose(got.means[:, 0], means[self.kind], atol=1e-12)

    @staticmethod
    def features(names):
        """A shared and an own weight on each of the constant and the one feature, which is 1."""
        rows = [[1, *(name == token for token in TOKENS)] * 2 for name in names]
        return np.reshape(rows, (-1, 12)).astype(float)


@pytest.mark.parametrize("kind", KINDS)
def test_any_sequence_of_calls(kind):
    options = settings(max_examples=25, stateful_step_count=25)
    run_state_machine_as_test(lambda: Machine(kind), settings=options)
