"""The file is as the manual describes it, and a bad one is refused before it can do harm."""

import hashlib
import json
import os
import struct
import tracemalloc

import numpy as np
import pytest

import bayesarms as ba


@pytest.fixture
def agent():
    agent = ba.ContextualAgent(
        [ba.Arm(t, learner=ba.NormalRegressor(1.0)) for t in "AB"], ba.UCB1()
    )
    agent.update([[1, 2], [3, 4]], [5, 6], arm="B")
    return agent


@pytest.fixture
def path(agent, tmp_path):
    agent.save(tmp_path / "agent")
    return tmp_path / "agent"


def split(content):
    length = struct.unpack_from("<Q", content, 16)[0]
    return json.loads(content[32 : 32 + length]), content[32 + length : -32]


def join(header, arrays, version=1):
    text = json.dumps(header).encode()
    body = (
        b"\x89BAYESARMS\r\n" + struct.pack("<IQQ", version, len(text), len(arrays)) + text + arrays
    )
    return body + hashlib.sha256(body).digest()


def test_the_evidence_can_be_read_from_the_description_alone(path):
    header, arrays = split(path.read_bytes())
    dtype, shape, offset = header["evidence"][0]["arrays"]["triangle"]["array"]
    (triangle,) = np.frombuffer(arrays, dtype, np.prod(shape), offset).reshape(shape)
    rows = np.array([[1, 2, 5], [3, 4, 6]])
    np.testing.assert_allclose(triangle.T @ triangle, rows.T @ rows)
    path.write_bytes(join(header, arrays))
    assert ba.load(str(path)).summary([[1, 1]]).observations.tolist() == [0, 2]


def test_every_truncation_and_every_flipped_bit_is_noticed(path):
    content = path.read_bytes()
    for at in range(0, len(content), 7):
        path.write_bytes(content[:at])
        with pytest.raises(ValueError, match="truncated"):
            ba.load(path)
        path.write_bytes(content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :])
        with pytest.raises(ValueError, match=r"damaged|not a saved|newer"):
            ba.load(path)


def test_foreign_and_newer_files_are_named(path):
    path.write_bytes(join(*split(path.read_bytes()), version=99))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        ba.load(path)
    path.write_bytes(b"\x80\x04 a pickle")
    with pytest.raises(ValueError, match="not a saved bayesarms agent"):
        ba.load(path)


def test_an_absurd_length_is_refused(path):
    content = path.read_bytes()
    path.write_bytes(content[:24] + struct.pack("<Q", 2**60) + content[32:])
    with pytest.raises(ValueError, match="claims"):
        ba.load(path)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (
            ("evidence", 0, "arrays", "triangle", "array", 1),
            [1, 10**5, 10**5],
            "more than it holds",
        ),
        (("evidence", 0, "arrays", "count"), {"array": ["<f8", [10**12], [1.0]]}, "reshape"),
        (("evidence", 0, "arrays", "count"), {"array": ["<f8", [1], [-1.0]]}, "impossible"),
        (("evidence", 0, "arrays", "count", "array", 0), "U99999999", "unknown type"),
        (("evidence", 0, "columns", "width"), 4000, "shapes"),
        (("columns", "width"), 10**30, "claims"),
        (("learners", 0, "class"), "Oracle", "Oracle.*Upgrade"),
        (("learners", 0, "parameters", "alpha"), -1, "alpha"),
        (("tokens",), ["A"], "cannot be loaded"),
        (("policy",), None, "cannot be loaded"),
    ],
)
def test_a_header_that_makes_no_sense_is_refused_in_little_memory(path, place, value, message):
    header, arrays = split(path.read_bytes())
    parent = header
    for step in place[:-1]:
        parent = parent[step]
    parent[place[-1]] = value
    path.write_bytes(join(header, arrays))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            ba.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_failed_save_leaves_the_old_file_and_no_other(agent, path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    agent.update([[1, 1]], 1, arm="A")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        agent.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
def test_saving_keeps_a_files_permissions_and_links(agent, path):
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    agent.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
