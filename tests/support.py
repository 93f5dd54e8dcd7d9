"""What the suites of learners, policies and agents share. It uses only the public API."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy import stats

import bayesarms.policies
from bayesarms import (
    Agent,
    Arm,
    ArmFeatures,
    AutoLearner,
    BayesianGLM,
    BetaBernoulli,
    ContextualAgent,
    DirichletCategorical,
    EpsilonGreedy,
    GammaPoisson,
    NormalInverseGammaRegressor,
    NormalRegressor,
    SharedModelAgent,
    ThompsonSampling,
    UpperConfidenceBound,
    ZeroInflated,
)

UNLIKELY = 1e-5
"""The p-value below which a seeded statistical test fails."""


def is_built_in(thing, method):
    """Whether a name that a package exports is a learner or policy that users can make."""
    bases = (
        bayesarms.Learner,
        bayesarms.Policy,
        bayesarms.ScoringPolicy,
        bayesarms.learners.StackedLearner,
    )
    return isinstance(thing, type) and hasattr(thing, method) and thing not in bases


COUNTING = {
    "beta": BetaBernoulli,
    "gamma": GammaPoisson,
    "zero-inflated": ZeroInflated,
    "dirichlet": partial(DirichletCategorical, {0: 1.0, 1: 1.0}),
}
LINEAR = {
    "normal": partial(NormalRegressor, 1.0),
    "normal-options": partial(NormalRegressor, 2.0, 3.0, mu=0.25, fit_intercept=True),
    "inverse-gamma": partial(NormalInverseGammaRegressor, a=3.0, b=2.0),
}
APPROXIMATE = {
    "diagonal": partial(NormalRegressor, 1.0, covariance="diagonal"),
    "logit": partial(BayesianGLM, 1.0),
    "log": partial(BayesianGLM, 1.0, link="log"),
    "logit-diagonal": partial(BayesianGLM, 1.0, covariance="diagonal", fit_intercept=True),
}
CONJUGATE, REGRESSORS = COUNTING | LINEAR, LINEAR | APPROXIMATE
FIXED_PRIOR = CONJUGATE | APPROXIMATE
LEARNERS = FIXED_PRIOR | {"auto": AutoLearner}
"""Makers of every sort of built-in learner. All of them take the outcomes 0 and 1."""

POLICIES = {
    name: policy
    for name, policy in vars(bayesarms.policies).items()
    if is_built_in(policy, "select")
} | {
    "exact-quantile": partial(UpperConfidenceBound, samples=None),
    "kaufmann": UpperConfidenceBound.kaufmann,
    "optimistic": partial(EpsilonGreedy, initial_value=2.0),
    # By default it gives half of the traffic to arms that it knows to be worse.
    "TopTwoThompson": partial(bayesarms.TopTwoThompson, leader_probability=0.99),
}

KINDS = ("plain", "contextual", "shared")


class OwnLearner:
    """A user's learner, with only the documented methods: a normal mean with unit noise."""

    def __init__(self, random_state=None):
        self.count, self.total, self.random_state = 0.0, 0.0, random_state

    def partial_fit(self, X, y, sample_weight=None):
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        self.count, self.total = self.count + weight.sum(), self.total + weight @ y

    def sample(self, X, size=1):
        rng, precision = np.random.default_rng(self.random_state), 1 + self.count
        return rng.normal(self.total / precision, precision**-0.5, (size, X.shape[0]))

    def decay(self, *, decay_rate):
        self.count, self.total = self.count * decay_rate, self.total * decay_rate


class OwnPolicy:
    """A user's policy, with only the documented methods: Thompson sampling."""

    samples_needed = 1

    def select(self, samples, arms, rng, top_k=None):
        orders = np.argsort(-samples[:, :, 0], axis=0).T
        slates = [[arms[place] for place in order[: top_k or 1]] for order in orders]
        return slates if top_k else [arm for (arm,) in slates]


class Delegate:
    """Makes an agent go through a policy's public `select`."""

    def __init__(self, policy):
        self.policy, self.samples_needed = policy, policy.samples_needed

    def select(self, samples, arms, rng, top_k=None):
        return self.policy.select(samples, arms, rng, top_k)


class _Spy:
    def __init__(self, samples_needed, read):
        self.samples_needed, self.read, self.results = samples_needed, read, []

    def select(self, samples, arms, rng, top_k=None):
        self.results.append(self.read(samples, arms))
        return [arms[0]] * samples.shape[1]


def share_of_ones(shares):
    return shares[..., 1]


def whatever_the_context(worth, outcome, X):
    return worth(outcome)


def make_arm(token, learner):
    priced = getattr(learner, "outcome_classes", None)
    return Arm(token, share_of_ones if priced else None, learner)


def make_agent(kind, tokens="ABC", policy=None, learner=None, seed=0, **options):
    """An agent of one of the three kinds. `learner` makes one, and suits the kind by default."""
    policy = policy or ThompsonSampling()
    learner = learner or (BetaBernoulli if kind == "plain" else LINEAR["normal"])
    if kind == "shared":
        arms = [Arm(token) for token in tokens]
        return SharedModelAgent(arms, policy, ArmFeatures(), learner(), seed, **options)
    arms = [make_arm(token, learner()) for token in tokens]
    if kind == "contextual" and arms and not getattr(arms[0].learner, "reads_features", True):
        worth = arms[0].reward_function or np.asarray
        arms[0] = Arm(tokens[0], partial(whatever_the_context, worth), arms[0].learner)
    return (Agent if kind == "plain" else ContextualAgent)(arms, policy, seed, **options)


def add_arm(agent, token):
    """Add an arm to an agent that has the default learners."""
    learner = {Agent: BetaBernoulli(), ContextualAgent: NormalRegressor(1.0)}.get(type(agent))
    agent.add_arm(Arm(token, learner=learner))


def pull(agent, n=1, **options):
    """Pull any kind of agent, with the constant context where it needs one."""
    return agent.pull(n if isinstance(agent, Agent) else np.ones((n, 1)), **options)


def update(agent, y, sample_weight=None, **options):
    X = () if isinstance(agent, Agent) else (np.ones((len(y) if np.iterable(y) else 1, 1)),)
    agent.update(*X, y, sample_weight, **options)


def update_counts(agent, arm, successes, trials):
    X = () if isinstance(agent, Agent) else (np.ones((len(trials), 1)),)
    agent.update_counts(*X, arm=arm, successes=successes, trials=trials)


def teach(agent, rates, times=1000):
    """Show each arm, in order, this rate of ones."""
    tokens = [arm.action_token for arm in agent.arms]
    update_counts(agent, tokens, np.multiply(rates, times), [times] * len(tokens))
    return agent


def _spy(agent, X, samples_needed, read):
    """Pull from another thread, so that this one's latest pull stays as it is."""
    policy, spy = agent.policy, _Spy(samples_needed, read)
    agent.policy = spy
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(partial(pull, agent) if X is None else partial(agent.pull, X)).result()
    finally:
        agent.policy = policy
    return spy.results


def beliefs(agent, X=None):
    """What a policy is told of the arms, as arrays of shape (arms, rows)."""
    names = ("counts", "averages", "means", "deviations")
    parts = _spy(agent, X, 0, lambda _, arms: [getattr(arms, name) for name in names])
    return SimpleNamespace(**dict(zip(names, np.concatenate(parts, axis=2), strict=True)))


def draws(agent, X=None, size=1):
    """The samples that a policy is given, of shape (arms, rows, size)."""
    return np.concatenate(_spy(agent, X, size, lambda samples, _: samples.copy()), axis=1)


def tallies(agent):
    """The count and the total of each arm's outcomes."""
    seen = beliefs(agent)
    return np.column_stack([seen.counts, np.nan_to_num(seen.counts * seen.averages)])


def assert_same_beliefs(first, second, rtol=1e-8):
    for name, values in vars(first).items():
        np.testing.assert_allclose(values, getattr(second, name), rtol, 1e-10, err_msg=name)


def frequencies(choices, tokens):
    return np.array([choices.count(token) for token in tokens])


def assert_shares(choices, tokens, shares):
    """The choices could have been drawn independently with these chances."""
    counts, shares = frequencies(choices, tokens), np.asarray(shares, dtype=float)
    assert counts.sum() == len(choices)
    low, high = stats.binom.interval(1 - UNLIKELY, len(choices), shares / shares.sum())
    assert ((low <= counts) & (counts <= high)).all(), (counts, low, high)


def assert_follows(values, distribution):
    assert stats.kstest(np.ravel(values), distribution.cdf).pvalue > UNLIKELY


def ridge(X, y, weight=None, alpha=1.0, beta=1.0, mu=0.0):
    """The textbook posterior mean and covariance of linear regression."""
    weighted = beta * X.T * (1.0 if weight is None else weight)
    prior = np.full(X.shape[1], alpha)
    covariance = np.linalg.inv(np.diag(prior) + weighted @ X)
    return covariance @ (prior * mu + weighted @ y), covariance


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
