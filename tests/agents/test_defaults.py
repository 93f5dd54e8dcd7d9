"""Agents that are given only tokens, and the pull that an update credits."""

import asyncio
import pickle

import numpy as np
import pandas as pd
import pytest

import bayesarms as ba
from tests.support import KINDS, make_agent, pull, tallies, teach, update

DEFAULTS = [ba.Agent, ba.ContextualAgent, ba.SharedModelAgent]


@pytest.mark.parametrize("kind", DEFAULTS)
@pytest.mark.parametrize("tokens", [list("AB"), np.array(list("AB")), pd.Series(list("AB"))])
def test_tokens_are_enough_and_a_losing_arm_keeps_its_even_share(kind, tokens, tmp_path):
    teach(kind(tokens), [0.1, 0.9]).save(tmp_path / "agent")
    agent = ba.load(tmp_path / "agent")
    request = 1 if kind is ba.Agent else [[1.0]]
    assert agent.action_probabilities(request)[0] == pytest.approx([0.01, 0.99])
    agent.policy = ba.ThompsonUCB()
    assert agent.action_probabilities(request)[0] == pytest.approx([0, 1])


@pytest.mark.parametrize("options", [{"policy": ba.ThompsonUCB()}, {"min_probability": 0}])
def test_a_named_policy_or_any_floor_replaces_the_even_share(options):
    assert teach(ba.Agent(["A", "B"], **options), [0.1, 0.9]).action_probabilities()[0, 0] == 0


@pytest.mark.parametrize("arms", ["AB", 2, [ba.BetaBernoulli()]])
def test_what_is_no_list_of_arms_is_refused(arms):
    with pytest.raises(TypeError, match=r"arms must be|is a learner"):
        ba.Agent(arms)


@pytest.mark.parametrize("kind", KINDS)
def test_a_token_resumes_a_removed_arm_with_its_decayed_evidence(kind, tmp_path):
    agent = teach(make_agent(kind), [0.1, 0.2, 0.3])
    agent.remove_arm("C")
    agent.decay(decay_rate=0.5)
    agent.save(tmp_path / "agent")
    for each in (agent, ba.load(tmp_path / "agent")):
        each.add_arm("C")
        each.add_arm("D")
        assert tallies(each)[2:] == pytest.approx(np.array([[500, 150], [0, 0]]))


def test_a_new_token_gets_the_others_prior_unless_they_differ():
    agent = make_agent("plain", learner=lambda: ba.BetaBernoulli(2, 50))
    agent.add_arm("D")
    assert agent.arm("D").learner.beta_ == 50
    agent.add_arm(ba.Arm("E", learner=ba.BetaBernoulli()))
    with pytest.raises(ValueError, match="different learners or priors"):
        agent.add_arm("F")


def test_a_new_token_is_not_left_without_a_price():
    agent = ba.Agent([ba.Arm(price, lambda rate, price=price: price * rate) for price in (5, 9)])
    with pytest.raises(ValueError, match="needs one too"):
        agent.add_arm(7)


def test_each_task_credits_its_own_pull():
    agent = make_agent("plain")

    async def visit(token):
        agent.pull(available=[token])
        await asyncio.sleep(0)
        agent.update(1)

    async def child():
        agent.update(0)

    async def main():
        await asyncio.gather(visit("A"), visit("B"))
        agent.pull(available=["C"])
        await asyncio.create_task(child())

    asyncio.run(main())
    assert tallies(agent).tolist() == [[1, 1], [1, 1], [1, 0]]


@pytest.mark.parametrize("kind", KINDS)
def test_outcomes_that_might_be_of_either_batch_are_refused(kind):
    agent = make_agent(kind)
    monday, _ = pull(agent, 5), pull(agent, 5)
    for each in (agent, pickle.loads(pickle.dumps(agent))):
        with pytest.raises(ValueError, match="arm="):
            update(each, [1] * 5)
    update(agent, [1] * 5, arm=monday)
    update(agent, [0] * 5)
    pull(agent, 5), pull(agent, 4)
    update(agent, [0] * 4)
    assert tallies(agent)[:, 0].sum() == 14


def test_a_new_agent_does_not_inherit_the_pull_of_one_that_is_gone():
    make_agent("plain").pull()
    with pytest.raises(ValueError, match="not pulled"):
        make_agent("plain").update(1)


@pytest.mark.parametrize(("rates", "low", "high"), [([0.02], 0.02, 0.05), ([0.02, 0.9], 0.5, 0.5)])
def test_among_many_arms_a_new_one_is_expected_to_be_like_the_rest(rates, low, high):
    agent = ba.Agent(range(200))
    agent.update_counts(range(200), np.resize(rates, 200) * 100, 100)
    agent.add_arm("new")
    assert low <= agent.summary().mean[-1] <= high


@pytest.mark.filterwarnings("error")
def test_an_outcome_whose_square_underflows_leaves_the_agent_working():
    agent = ba.Agent(["A", "B"], random_seed=0)
    agent.update([1e-200, 0, 0.5, 0], arm=["A", "A", "B", "B"])
    assert agent.summary().best == "B"
    assert agent.pull()
