"""Write contexts, candidates and outcomes for the log, and read them back."""

from bayesarms.serving.codec._candidates import (
    Layouts,
    read_decision,
    read_logged_items,
    read_logged_offsets,
    read_offered,
    write_offered,
    write_shown,
)
from bayesarms.serving.codec._contexts import Codec, group_alike
from bayesarms.serving.codec._outcomes import plain_outcome, read_seen_slots

__all__ = [
    "Codec",
    "Layouts",
    "group_alike",
    "plain_outcome",
    "read_decision",
    "read_logged_items",
    "read_logged_offsets",
    "read_offered",
    "read_seen_slots",
    "write_offered",
    "write_shown",
]
