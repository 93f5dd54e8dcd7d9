"""A bare `pull()` takes a short way, which must choose as the long one does."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
from scipy import stats

from bayesarms import (
    Agent,
    Arm,
    AutoLearner,
    BetaBernoulli,
    Budget,
    EpsilonGreedy,
    ThompsonSampling,
    ThompsonUCB,
    load,
)
from bayesarms.agents import engine_of
from bayesarms.models.time import MeansWatch
from tests.support import UNLIKELY, add_arm, assert_shares, frequencies, make_agent, tallies, teach


def singly(agent, times):
    return [agent.pull()[0] for _ in range(times)]


class GeneralThompson(ThompsonSampling):
    """An agent takes no shortcut for a subclass."""


@pytest.mark.parametrize("available", [None, [0, 2, 3]])
def test_one_seed_gives_the_same_run_either_way(available, monkeypatch):
    short = make_agent("plain", range(5))
    long = make_agent("plain", range(5), GeneralThompson())
    selecting, select = [], ThompsonSampling.select

    def record(policy, *arguments):
        selecting.append(type(policy))
        return select(policy, *arguments)

    monkeypatch.setattr(ThompsonSampling, "select", record)
    for y in np.random.default_rng(0).integers(0, 2, 200).tolist():
        assert short.pull(available=available) == long.pull(available=available)
        assert short.arm_to_update.action_token == long.arm_to_update.action_token
        short.update(y)
        long.update([y], [1])
    assert selecting.count(GeneralThompson) == 200
    assert selecting.count(ThompsonSampling) == 0
    assert (tallies(short) == tallies(long)).all()


@pytest.mark.parametrize("arms", [4, 40])
@pytest.mark.parametrize("prior", [1.0, 0.3, 1e-3, 1e-9])
def test_single_pulls_are_distributed_as_a_batch_is(arms, prior):
    agent = make_agent("plain", range(arms), learner=lambda: BetaBernoulli(prior, prior))
    agent.update([1, 0, 0.5], [2, 1, 3], arm=[0, 1, arms - 1])
    table = np.array(
        [frequencies(c, range(arms)) for c in (singly(agent, 2500), agent.pull(20_000))]
    )
    assert stats.chi2_contingency(table[:, table.sum(axis=0) > 0]).pvalue > UNLIKELY


@pytest.mark.parametrize("arms", [3, 20])
def test_draws_that_all_round_to_zero_tie_at_random(arms):
    agent = make_agent("plain", range(arms), learner=lambda: BetaBernoulli(1e-9, 1))
    assert_shares(singly(agent, 1000), range(arms), np.ones(arms))


def test_it_sees_every_change_to_the_agent():
    agent = teach(make_agent("plain"), [0.1, 0.5, 0.3], times=10**4)
    assert singly(agent, 3) == ["B"] * 3
    agent.arm("A").learner.partial_fit([[1]], 1, 10**5)
    assert singly(agent, 3) == ["A"] * 3
    agent.arm("C").learner.set_params(alpha=1e7)
    assert singly(agent, 3) == ["C"] * 3
    agent.remove_arm("C")
    assert singly(agent, 3) == ["A"] * 3
    agent.min_probability = 0.25
    assert_shares(singly(agent, 400), "AB", [3, 1])
    agent.min_probability, agent.policy = 0, EpsilonGreedy(1)
    assert_shares(singly(agent, 400), "AB", [1, 1])
    agent.policy = ThompsonSampling()
    agent.decay(decay_rate=0)
    add_arm(agent, "D")
    assert_shares(singly(agent, 400), "ABD", [1, 1, 1])


def test_it_applies_reward_functions():
    arms = [Arm("A", learner=BetaBernoulli()), Arm("B", lambda rate: 9 * rate, BetaBernoulli())]
    assert singly(teach(Agent(arms, ThompsonSampling(), 0), [0.9, 0.3]), 5) == ["B"] * 5


def play(agent, rounds):
    """Each arm's rate is a tenth of its token."""
    chosen = []
    for luck in np.random.default_rng(0).random(rounds).tolist():
        chosen += agent.pull()
        agent.update(luck < chosen[-1] / 10)
    return chosen


@pytest.mark.parametrize("learner", [AutoLearner, BetaBernoulli])
def test_kept_draws_and_moments_are_those_of_the_present_posterior(learner, monkeypatch):
    agent = Agent([Arm(i, learner=learner()) for i in range(8)], ThompsonUCB(), 0)
    scores, ranks, kept = ThompsonUCB.scores, [], []

    def check(policy, samples, arms, rng):
        engine = engine_of(agent)
        plain = engine.chooser(engine.request(1), rng).first_view()
        for name in ("means", "deviations", "counts"):
            assert (getattr(arms, name) == getattr(plain, name)).all()
        a, b = engine.model.only_stack().posterior.as_beta().parameters(slice(None)).T
        ranks.append(stats.beta.cdf(samples[:, 0], a[:, None], b[:, None]))
        kept.append(samples.copy())
        return scores(policy, samples, arms, rng)

    monkeypatch.setattr(ThompsonUCB, "scores", check)
    play(agent, 100)
    agent.update(1, 500, arm=0)
    agent.pull(), agent.pull()
    assert stats.kstest(np.unique(ranks), "uniform").pvalue > UNLIKELY
    redrawn = (np.diff(kept, axis=0) != 0).any(axis=(2, 3)).sum(axis=1)
    assert np.median(redrawn) == 1 and (redrawn[:-1] == 8).sum() >= 3
    assert redrawn[-1] == 8  # no outcome came between the last two pulls


@pytest.mark.parametrize("period", [None, "Monday"])
@pytest.mark.parametrize("available", [None, [0, 2, 3]])
def test_the_default_agent_pulls_singly_with_the_probabilities_that_it_reports(available, period):
    agent = Agent(range(4), random_seed=0)
    agent.update_counts(range(4), [3, 32, 1, 0], [10, 75, 5, 90], period=period)
    arms, chosen = available or range(4), [agent.pull(available=available)[0] for _ in range(3000)]
    assert_shares(chosen, arms, agent.action_probabilities(available=available)[0, arms])


@pytest.mark.parametrize("cost", [None, {0: 0, 1: 1, 2: 2}])
def test_single_pulls_keep_to_a_budget_as_the_general_route_does(cost):
    class GeneralUCB(ThompsonUCB):
        def select(self, *arguments):
            return super().select(*arguments)

    runs = []
    for policy in (ThompsonUCB(), GeneralUCB()):
        agent, chosen = Agent(range(3), policy, 0, budget=Budget(average=0.5, cost=cost)), []
        for arm, rate in enumerate([0.1, 0.6, 0.7]):
            agent.update_counts(arm, 1e6 * rate, 1e6, probability=1, cost=None if cost else arm)
        for _ in range(400):
            chosen += agent.pull()
            agent.update(0.5, cost=None if cost else chosen[-1])
        assert agent.budget_.spent == sum(chosen) == pytest.approx(200, abs=12)
        runs.append(frequencies(chosen, range(3)))
    assert runs[0] == pytest.approx(runs[1], abs=4)


def test_copies_and_files_go_on_with_the_kept_draws(tmp_path):
    agent = Agent(range(8), random_seed=0)
    play(agent, 10)
    agent.save(tmp_path / "agent")
    others = [load(tmp_path / "agent"), deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    assert [play(other, 50) for other in others] == [play(agent, 50)] * 3
    assert len({each.rng.random() for each in (agent, *others)}) == 1


@pytest.mark.parametrize("adapt", [True, False])
@pytest.mark.parametrize("outcomes", [[0, 1], [0, 0, 7.5], [-1, 0.5, 1]])
def test_a_bare_update_learns_what_a_weighted_one_does(outcomes, adapt):
    short, long = (Agent(range(3), random_seed=0, adapt=adapt) for _ in range(2))
    for y in np.random.default_rng(0).choice(outcomes, 100).tolist():
        assert short.pull() == long.pull()
        short.update(y)
        long.update([y], [1])
    models = [engine_of(agent).model for agent in (short, long)]
    np.testing.assert_equal(*(model.only_stack().arrays for model in models))
    np.testing.assert_equal(*(vars(model.timeline.watch) for model in models))


def test_a_bare_update_that_is_interrupted_changes_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    agent = Agent(range(3), random_seed=0)
    play(agent, 31)
    agent.pull()
    model = engine_of(agent).model
    before = deepcopy([model.only_stack().arrays, vars(model.timeline.watch)])
    monkeypatch.setattr(MeansWatch, "review", interrupt)
    with pytest.raises(KeyboardInterrupt):
        agent.update(2.5)
    np.testing.assert_equal([model.only_stack().arrays, vars(model.timeline.watch)], before)
