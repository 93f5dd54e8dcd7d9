"""`AutoLearner` in agents: what the arms share, and how that is copied, merged and stored."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesarms as ba
from bayesarms import Arm, ArmFeatures, AutoLearner
from bayesarms.evaluation import evaluate
from bayesarms.features import _encoding
from bayesarms.learners.auto import _evidence
from bayesarms.serving import DurableAgent
from bayesarms.simulation import ClassificationBandit, simulate
from tests.support import POLICIES, assert_same_beliefs, beliefs, draws, make_agent

ITEMS = pd.DataFrame({"colour": ["red", "blue", None], "price": [5, 900, 30]}, index=[*"ABC"])
ENOUGH = 100


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    """The same code on smaller matrices."""
    monkeypatch.setattr(_evidence, "ENOUGH_CONTEXTS", ENOUGH)
    monkeypatch.setattr(_encoding, "LANDMARKS", 24)


def shared(featurizer, tokens="ABC"):
    arms = [Arm(token) for token in tokens]
    return ba.SharedModelAgent(arms, ba.ThompsonSampling(), featurizer, AutoLearner(), 0)


def with_token(X, tokens):
    return X.assign(arm=tokens)


AGENTS = {
    "contextual": lambda: make_agent("contextual", learner=AutoLearner),
    "shared": lambda: shared(ArmFeatures()),
    "items": lambda: shared(ArmFeatures(ITEMS)),
    "no identity": lambda: shared(ArmFeatures(ITEMS, identity=False)),
    "function": lambda: shared(with_token),
}
every = pytest.mark.parametrize("make", AGENTS.values(), ids=AGENTS)
stages = pytest.mark.parametrize("rows", [0, 40, 300], ids=["new", "holding", "fixed"])


def visitors(rows, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"age": rng.normal(40, 9, rows), "device": rng.choice(["pc", "tv"], rows)})


PROBES = visitors(6, 99)


def teach(agent, rows, seed=0, truth=lambda X, arm: (X.device == "tv") == (arm == "A"), noise=0.5):
    rng, X = np.random.default_rng(seed), visitors(rows, seed)
    arms = rng.choice([arm.action_token for arm in agent.arms], rows)
    agent.update(X, truth(X, arms) + rng.normal(0, noise, rows), arm=arms)
    return agent


def assert_same(first, second, rtol=1e-6):
    assert_same_beliefs(beliefs(first, PROBES), beliefs(second, PROBES), rtol)


@every
def test_it_learns_which_arm_suits_whom(make):
    X = visitors(100, 1)
    chosen = np.array(teach(make(), 1500).pull(X))
    assert np.mean((chosen == "A") == (X.device == "tv")) > 0.9


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_every_policy_takes_raw_frames(policy):
    agent = teach(make_agent("contextual", policy=policy(), learner=AutoLearner), 40)
    agent.update(PROBES, np.arange(6), arm=agent.pull(PROBES))
    assert beliefs(agent, PROBES).counts[:, 0].sum() == 46


@every
@stages
def test_a_saved_or_pickled_agent_carries_on_alike(make, rows, tmp_path):
    agent = teach(make(), rows)
    agent.save(tmp_path / "agent")
    twins = [ba.load(tmp_path / "agent", like=make()), pickle.loads(pickle.dumps(agent))]
    for seed, more in enumerate([0, 1, 150]):
        for each in (agent, *twins):
            teach(each, more, seed + 1)
        for twin in twins:
            assert_same(twin, agent)


@stages
def test_a_loaded_learner_still_knows_what_the_other_arms_taught(rows, tmp_path):
    agent = teach(make_agent("contextual", learner=AutoLearner), rows)
    agent.add_arm(Arm("new", learner=AutoLearner()))
    means = beliefs(agent, PROBES).means
    agent.save(tmp_path / "agent")
    assert_allclose(
        [arm.learner.predict(PROBES) for arm in ba.load(tmp_path / "agent").arms], means
    )


@every
@pytest.mark.parametrize("rows", [20, 300], ids=["holding", "fixed"])
def test_merged_workers_equal_one_agent(make, rows):
    """The priors would differ by when they were refitted, so these workers add too little."""
    agent, single = teach(make(), rows), teach(make(), rows)
    for seed, worker in enumerate([pickle.loads(pickle.dumps(agent.fresh())), agent.fresh()]):
        agent.merge(teach(worker, rows // 5, seed + 1))
        teach(single, rows // 5, seed + 1)
    assert_same(agent, single)


@every
def test_evidence_under_another_encoding_is_refused_unless_its_rows_are_held(make):
    agent = teach(make(), 200)
    with pytest.raises(ValueError, match=r"different rows.*fresh\(\)"):
        agent.merge(teach(make(), 200, seed=1))
    assert_same(agent, teach(make(), 200))
    holding = teach(make(), 30, seed=2)
    holding.merge(agent)
    teach(agent, 30, seed=2)
    assert_allclose(beliefs(holding, PROBES).means, beliefs(agent, PROBES).means, atol=0.05)


def test_learners_that_were_fitted_apart_serve_side_by_side():
    agent = make_agent("contextual", "AB", learner=AutoLearner)
    for level, arm in enumerate(agent.arms):
        arm.learner.fit(visitors(200, level), np.random.default_rng(0).normal(level, 1, 200))
    agent.merge(teach(agent.fresh(), 2))
    assert_allclose(beliefs(agent, PROBES).means.mean(axis=1), [0, 1], atol=0.2)


@every
@stages
def test_an_interrupted_update_changes_nothing(make, rows, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    agent = teach(make(), rows)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_evidence, "refit", interrupt)
        teach(agent, 400, seed=1)
    assert_same(teach(agent, 70, seed=2), teach(teach(make(), rows), 70, seed=2))


@pytest.mark.parametrize("rows", [40, 300])
def test_decay_equals_a_smaller_weight(rows):
    X, y = visitors(rows), np.random.default_rng(0).normal(size=rows)
    decayed = AutoLearner().fit(X, y).decay(decay_rate=0.25).partial_fit(X, -y)
    weighted = AutoLearner().fit(X, y, 0.25).partial_fit(X, -y)
    for name in ("cross", "rest"):
        assert_allclose(*(m.get_state()["arrays"][name] for m in (decayed, weighted)), atol=1e-8)


def test_with_decay_it_follows_a_change():
    agent = teach(make_agent("contextual", learner=AutoLearner), 2000)
    for day in range(30):
        agent.decay(decay_rate=0.7)
        teach(agent, 100, day, lambda X, arm: 50.0 * (arm == "C"), noise=30)
    assert agent.pull(PROBES) == ["C"] * 6


@pytest.mark.parametrize("kind", ["plain", "contextual"])
def test_the_unit_changes_no_choice(kind):
    def choices(unit, offset):
        agent, rng, made = make_agent(kind, learner=AutoLearner), np.random.default_rng(0), []
        for age, device in visitors(110).to_numpy():
            X = [[[age / unit, device]]] * (kind != "plain")
            made += agent.pull(*X)
            agent.update(*X, offset + unit * (rng.random() < 0.1 * "ABC".index(made[-1])))
        return made

    # With no context, outcomes of 0 and of 1 each have a meaning.
    assert choices(1, 2 * (kind == "plain")) == choices(1e-6, 1e-5) == choices(1e4, -3e9)


GROUPS = {
    "identity": lambda X, arm: 1.0 * (arm == "A"),
    "context": lambda X, arm: X.age / 18,
    "interactions": lambda X, arm: (X.device == "tv") == (arm == "A"),
}


@pytest.mark.parametrize("group", GROUPS)
def test_it_says_which_group_matters(group):
    agent = teach(make_agent("contextual", "AB", learner=AutoLearner), 3000, truth=GROUPS[group])
    found = agent.arm("A").learner.feature_groups_
    assert found.pop(group) == pytest.approx(0.5, abs=0.06)
    assert max(found.values()) < 0.02


@pytest.mark.parametrize("group", ["item", "identity", "interactions"])
def test_a_shared_model_says_which_group_matters_and_rates_new_items_by_it(group):
    rng = np.random.default_rng(0)
    size, luck = rng.normal(size=(2, 60))
    truths = {
        "item": lambda X, arm: size[arm] / 2,
        "identity": lambda X, arm: luck[arm] / 2,
        "interactions": lambda X, arm: size[arm] * (X.age - 40) / 18,
    }
    agent = shared(ArmFeatures(pd.DataFrame({"size": size})), range(60))
    found = teach(agent, 4000, truth=truths[group]).learner.feature_groups_
    assert found.pop(group) > 0.3 > 5 * max(found.values())
    agent.add_arm(Arm("large"), {"size": 1.0})
    new = agent.summary(PROBES[:1].assign(age=49))
    assert new.mean[-1] == pytest.approx(0 if group == "identity" else 0.5, abs=0.25)
    assert (new.upper[-1] - new.lower[-1] > 1) == (group == "identity")
    with pytest.raises(ValueError, match="only through that agent"):
        agent.learner.predict(PROBES)


def test_useless_context_fades():
    agent = teach(make_agent("contextual", learner=AutoLearner), 3000, truth=GROUPS["identity"])
    gaps = np.diff(draws(agent, visitors(50), 200)[1:], axis=0)
    assert gaps.std() < 2 * 0.5 * (2 / 1000) ** 0.5  # twice the error of two plain averages


def test_rates_are_reported_within_bounds_but_draws_are_not_clipped():
    X = visitors(300)
    agent = make_agent("contextual", learner=AutoLearner)
    agent.update(X, X.age > 40, arm=["A", "B", "C"] * 100)
    learner, old = agent.arm("A").learner, PROBES[:1].assign(age=90)
    summary = agent.summary(old)
    reported = [learner.predict(X), learner.quantiles(X, 0.01), summary.mean, summary.upper]
    assert (np.concatenate(reported).min(), np.concatenate(reported).max()) == (0, 1)
    assert draws(agent, X, 10).min() < 0
    assert learner.partial_fit(old, 0.5).quantiles(X, 0.01).min() < 0


@pytest.mark.parametrize("value", [0, 250])
def test_equal_outcomes_never_stop_a_test(value):
    agent = make_agent("plain", "AB", learner=AutoLearner)
    agent.update([value] * 2, [10**6] * 2, arm=["A", "B"])
    assert not agent.summary().can_stop(1e9)
    agent.update([value + 1], 10**4, arm=["A"])
    assert agent.summary().can_stop(1e-3)


def test_one_row_after_long_decay_is_not_taken_for_certainty():
    agent = make_agent("plain", "AB", learner=AutoLearner)
    agent.update([90, 110] * 2, 100, arm=[*"AABB"])
    agent.decay(decay_rate=1e-9)
    agent.update([95], arm=["A"])
    assert beliefs(agent).deviations.min() > 2
    assert not agent.summary().can_stop(1e9)


@pytest.mark.parametrize("noise", [[1, 1, 1], [1, 1, 30]])
def test_intervals_cover_with_no_context(noise):
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        agent, truth = make_agent("plain", learner=AutoLearner), rng.normal(100, 0.5, 3)
        arms = np.repeat([0, 1, 2], [300, 10, 40])
        agent.update(rng.normal(truth[arms], np.take(noise, arms)), arm=np.take([*"ABC"], arms))
        seen = beliefs(agent)
        covered.append(np.abs(seen.means[:, 0] - truth) < 1.96 * seen.deviations[:, 0])
    assert np.mean(covered, axis=0).min() > 0.85


def test_a_late_arm_is_not_taken_for_an_average_one():
    agent = make_agent("plain", learner=AutoLearner)
    agent.update_counts([*"ABC"], [30_000] * 3, 10**6)
    agent.add_arm(Arm("late", learner=AutoLearner()))
    agent.update_counts(["late"], [60], [1000])
    summary = agent.summary()
    assert summary.lower[-1] < 0.06 < summary.upper[-1]


def test_too_many_arms_are_refused_at_once():
    with pytest.raises(ValueError, match="4 GiB"):
        make_agent("contextual", range(2000), learner=AutoLearner).pull(PROBES)
    assert len(make_agent("plain", range(2000), learner=AutoLearner).pull(3)) == 3


@pytest.mark.parametrize("name", ["contextual", "items"])
def test_a_durable_agent_learns_as_the_plain_one_and_its_log_can_be_evaluated(name, tmp_path):
    plain, url, wait = AGENTS[name](), f"sqlite:///{tmp_path}/log.db", timedelta(days=1)
    with DurableAgent(plain, url, reward_window=None, sync_interval=wait) as live:
        for seed in range(2):
            X = visitors(60, seed).assign(seen=pd.Timestamp("2025-01-01", tz="UTC"))
            decisions = live.decide(X)
            for decision, age in zip(decisions, X.age, strict=True):
                live.reward(decision.id, age)
            live.sync()
            plain.update(X, X.age, arm=[decision.token for decision in decisions])
        assert_allclose(live.summary(X[:1]).mean, plain.summary(X[:1]).mean, 1e-5)
        log = live.log()
        assert evaluate(plain, **log).snipw.value == pytest.approx(40, abs=6)


def test_it_can_be_simulated_on_a_raw_frame():
    X = visitors(80)
    agent = make_agent("contextual", ["pc", "tv"], learner=AutoLearner)
    result = simulate({"auto": agent}, ClassificationBandit(X, X.device), 80, 1, random_seed=0)
    assert result.regret["auto"][0, -1] < 15
