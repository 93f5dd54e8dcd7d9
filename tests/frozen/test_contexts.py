"""Contexts of every type come back from the logs that releases wrote."""

import shutil

import pytest

from bayesarms.serving import DurableAgent
from tests.frozen import contexts
from tests.frozen.served import START
from tests.serving.codec.test_exact_contexts import assert_same_values


@pytest.mark.parametrize(
    "path", sorted(contexts.HERE.glob("contexts-*.sqlite")), ids=lambda p: p.name
)
def test_frozen_contexts_are_learned_and_read_back(path, tmp_path):
    url = f"sqlite:///{shutil.copy(path, tmp_path)}"
    for name, X in contexts.TABLES.items():
        with DurableAgent(contexts.agent(), url, name=name, clock=lambda: START + 61) as live:
            assert_same_values(live.log().X, X)
