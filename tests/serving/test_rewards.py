"""Decisions, and rewards that come late, twice, wrong or never."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import numpy as np
import pytest

import bayesarms as ba
from bayesarms.evaluation import evaluate
from bayesarms.serving import DurableAgent
from bayesarms.serving.db import _journal
from tests.serving.conftest import postgresql_only
from tests.serving.helpers import WINDOW, assert_same, beta, counts, refusal, sql


def test_clicks_and_silence_are_learned_together_when_the_window_closes(start, clock):
    template = beta("A")
    one, other = start(template), start(template)
    clicked, *_ = one.decide(n=3)
    clock.now += WINDOW - 1
    assert other.reward(clicked.id, 1)
    one.sync()
    assert counts(one) == {"A": (0, 0)}
    clock.now += 1
    for live in (one, other, one, start(template)):
        live.sync()
        assert counts(live) == {"A": (1, 2)}
    assert counts(template) == {"A": (0, 0)}


def test_workers_keep_themselves_current(start, clock):
    one, other = start(beta("A")), start(beta("A"))
    one.reward(one.decide()[0], 1)
    other.decide()
    clock.now += WINDOW
    one.decide()
    other.decide()
    assert counts(one) == counts(other) == {"A": (1, 1)}


def test_a_backlog_is_learned_a_batch_a_call(start, clock, monkeypatch):
    monkeypatch.setattr(_journal, "BATCH", 4)
    live = start(beta("A"))
    live.decide(n=10)
    clock.now += WINDOW
    assert [counts(live)["A"][1] for _ in range(4)] == [4, 8, 10, 10]


def test_without_a_window_only_reported_outcomes_are_learned(start, clock):
    live = start(beta("A"), reward_window=None)
    first, second = live.decide(n=2)
    live.reward(first.id, 0.25)
    live.sync()
    assert counts(live) == {"A": (0.25, 0.75)}
    clock.now += 1e8
    assert live.log().id == [first.id]
    assert live.reward(second.id, 1)
    assert live.log().reward.tolist() == [0.25, 1]


def test_a_repeat_counts_once_and_every_refusal_has_its_reason(start, clock):
    live = start(beta("A"), default_reward=0.5)
    clicked, silent = live.decide(n=2)
    for y in (2, -1, float("nan"), "yes", None, [1, 0], [], {}):
        assert refusal(live.reward, clicked.id, y) == "invalid"
    for unknown in ("0" * 32, "'; DROP TABLE x; --", "\x00", None, 17, beta().decide()[0]):
        assert refusal(live.reward, unknown, 1) == "unknown"
    assert [live.reward(clicked, y) for y in (1, True, [1.0], np.float32(1))] == [1, 0, 0, 0]
    assert refusal(live.reward, clicked.id, 0) == "conflict"
    clock.now += WINDOW
    assert refusal(live.reward, silent.id, 1) == "late"
    live.sync()
    assert live.reward(clicked.id, 1) is False
    assert counts(live) == {"A": (1.5, 0.5)}


def test_a_worker_with_a_slow_clock_cannot_reward_what_is_learned(start, clock):
    live, then = start(), clock.now
    (decision,) = live.decide()
    clock.now += WINDOW
    live.sync()
    assert refusal(start(clock=lambda: then).reward, decision.id, 1) == "late"


@pytest.mark.parametrize("key", ["it's 100% :mine", 17, uuid4()], ids=["text", "int", "uuid"])
def test_a_key_gets_its_first_decisions_whatever_has_changed(start, clock, key):
    one, other = start(), start()
    first = one.decide(n=5, top_k=2, available=["A", "B"], key=key)
    assert other.decide(n=5, top_k=2, key=key) == other.decide(key=key) == first
    one.remove_arm("A")
    assert one.decide(n=5, top_k=2, available=["A", "B"], key=key) == first
    clock.now += WINDOW
    assert one.log().id == [decision.id for decision in first]


def test_bandits_share_a_database_and_nothing_else(start, clock):
    one, other = start(beta("A"), name="one"), start(beta("B"), name="o'ther")
    (mine,), (theirs,) = one.decide(key="k"), other.decide(key="k")
    assert refusal(other.reward, mine.id, 1) == "unknown"
    one.reward(mine.id, 1)
    clock.now += WINDOW + 1
    assert one.prune(timedelta(0)) == 1
    assert (counts(one), counts(other), other.log().id) == (
        {"A": (1, 0)},
        {"B": (0, 1)},
        [theirs.id],
    )


def test_slates_take_a_reward_a_slot(start, clock):
    live = start(beta("AB"))
    (slate,), _ = live.decide(top_k=2), live.decide(available=["A"], top_k=2)
    assert refusal(live.reward, slate.id, 1) == "invalid"
    live.reward(slate.id, [0, 1])
    clock.now += WINDOW
    assert live.log().arm == [slate.token, "A"]
    assert (live.log(slot=1).arm, live.log(slot=1).reward.tolist()) == ([slate.tokens[1]], [1])
    assert counts(live)[slate.tokens[1]][0] == 1


def test_classes_are_outcomes_too(start, clock):
    def agent():
        learner = ba.DirichletCategorical({"none": 1, "buy": 1, 3: 1})
        return ba.Agent([ba.Arm("A", lambda p: p[..., 1], learner)], ba.ThompsonSampling())

    with pytest.raises(ValueError, match="default_reward"):
        start(agent())
    live = start(agent(), default_reward="none")
    first, second, _ = live.decide(n=3)
    assert [live.reward(first, "buy"), live.reward(second, 3.0), live.reward(second, 3)] == [
        1,
        1,
        0,
    ]
    assert refusal(live.reward, first, "steal") == "invalid"
    clock.now += WINDOW
    assert live.log().reward.tolist() == ["buy", 3, "none"]
    assert live.arms[0].learner.alphas_ == {"none": 2, "buy": 2, 3: 2}


def test_exp3a_weights_by_the_logged_probability(start, clock):
    live, plain = (start(beta(policy=ba.EXP3A(eta=5.0))), beta(policy=ba.EXP3A(eta=5.0)))
    for _ in range(3):
        for decision in live.decide(n=5):
            live.reward(decision, decision.token == "A")
            plain.reward(decision, decision.token == "A")
        clock.now += WINDOW / 2
    clock.now += WINDOW
    assert_same(live, plain)


def test_a_users_learner_that_raises_holds_up_no_other_outcome(start, clock, url, caplog):
    class Picky:
        total, most = 0.0, 5

        def partial_fit(self, X, y, sample_weight=None):
            self.total += y.sum()
            if y.max() > Picky.most:
                raise RuntimeError("too large")

        def sample(self, X, size=1):
            return np.zeros((size, len(X)))

    live = start(ba.Agent([ba.Arm("A", learner=Picky())], ba.ThompsonSampling()))
    for decision, y in zip(live.decide(n=5), [1, 2, 100, 3, 4], strict=True):
        live.reward(decision, y)
    clock.now += WINDOW
    assert (live.log().reward.tolist(), live.arms[0].learner.total) == ([1, 2, 3, 4], 10)
    assert "too large" in caplog.text
    assert sql(url, "SELECT reward FROM bayesarms_decisions WHERE error LIKE '%large%'") == [
        ("[100.0]",)
    ]
    Picky.most, clock.now = 1000, clock.now + 600
    assert (len(live.log().id), live.arms[0].learner.total) == (5, 110)


def test_the_half_life_runs_by_the_clock_however_many_workers_sync(start, clock):
    workers = [start(beta("A"), half_life=timedelta(hours=1)) for _ in range(3)]
    for _ in range(2):
        for decision in workers[0].decide(n=8):
            workers[1].reward(decision, 1)
        for live in workers:
            clock.now += 1200
            live.sync()
    for live in (*workers, start(beta("A"), half_life=timedelta(hours=1))):
        assert live.summary().observations == pytest.approx([8 / 4 + 8 / 2])
    assert workers[0].snapshot().summary().observations == pytest.approx([6])


def test_pruning_keeps_the_evidence_and_open_windows(start, clock, url):
    live = start(beta("A"))
    (old, _), began = live.decide(n=2, key="old"), clock.now
    clock.now += 1000
    (recent,) = live.decide()
    clock.now += WINDOW
    (waiting,) = live.decide()
    assert live.log(since=datetime.fromtimestamp(began + 1, UTC)).id == [recent.id]
    clock.now += 1
    assert [live.prune(timedelta(seconds=s)) for s in (500, 0, 0)] == [2, 1, 0]
    assert refusal(live.reward, old.id, 1) == "unknown"
    assert live.reward(waiting.id, 1)
    assert counts(start(beta("A"))) == {"A": (0, 3)}


def test_logged_probabilities_are_the_frequencies_and_feed_evaluate(start, clock):
    template = beta(min_probability=0.1)
    template.update_counts(["A", "B"], [6, 1], [8, 8])
    live = start(template)
    served = [live.decide()[0] for _ in range(300)] + live.decide(n=900)
    for decision in served[::4]:
        live.reward(decision, decision.token == "C")
    shares, chances = Counter(d.token for d in served[:300]), template.action_probabilities()[0]
    assert [shares[t] / 300 for t in "ABC"] == pytest.approx(chances, abs=0.15)
    clock.now += WINDOW
    log = live.log()
    assert log.probability.tolist() == [decision.probability for decision in served]
    assert evaluate(beta("ABC"), **log).ipw.value == pytest.approx(1 / 12, abs=0.06)


def test_work_per_call_does_not_grow_with_the_log(tmp_path, clock):
    """Counted in steps of SQLite's virtual machine."""

    def cost():
        steps.clear()
        live.reward(live.decide(key=clock.now.hex())[0], 1)
        live.decide(key=clock.now.hex())
        clock.now += 3600
        live.sync()
        live.add_reward(live.decide(unit=clock.now.hex())[0], 1)
        return len(steps)

    steps = []
    with DurableAgent(
        beta(), f"sqlite:///{tmp_path / 'a.db'}", clock=clock, learn_early=False
    ) as live:
        live._database.run(lambda db: db.raw.set_progress_handler(lambda: steps.append(1), 1))
        _, small = cost(), cost()
        live.decide(n=1500, key="many")
        cost()
        live.decide(n=1500)
        clock.now -= 7201  # so that these are still waiting
        assert 0 < cost() <= 1.2 * small


@postgresql_only
def test_nor_does_postgresql_scan_the_log_of_a_bandit_that_is_newer_than_its_statistics(
    start, clock, url
):
    def rows_read():
        live._bandit.journal.read("SELECT pg_stat_force_next_flush()")
        ours = "pg_stat_user_tables WHERE relid = CAST('bayesarms_decisions' AS regclass)"
        return live._bandit.journal.read(f"SELECT seq_tup_read + idx_tup_fetch FROM {ours}")[0][0]

    start(name="old").decide(n=500)
    sql(url, "ANALYZE bayesarms_decisions")
    live = start(name="new", reward_window=None)
    live.decide(n=3000)
    before = rows_read()
    for key in range(3):
        live.reward(*live.decide(key=key, unit=key), 1)
    live.decide(key=0), live.sync()
    assert 0 < rows_read() - before < 500


def test_a_logistic_learner_is_the_same_where_it_learned_and_where_it_was_replayed(start, clock):
    def agent():
        learner = ba.BayesianGLM(alpha=1.0, link="logit")
        return ba.ContextualAgent([ba.Arm("A", learner=learner)], ba.ThompsonSampling())

    live, X = start(agent(), half_life=timedelta(hours=1)), np.linspace(-1, 2, 20)[:, None]
    for decision in live.decide(X)[8:]:
        live.reward(decision, 1)
    clock.now += 7200
    live = start(agent())  # it has aged to the present before it learns
    live.sync()
    assert_same(live, start(agent()), X[:1])
