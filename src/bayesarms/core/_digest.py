"""Name something by a number that is the same in every process."""

import hashlib


def digest(content: bytes) -> float:
    """A hash that a float holds exactly."""
    return -float(int.from_bytes(hashlib.sha256(content).digest()[:7]) >> 3)
