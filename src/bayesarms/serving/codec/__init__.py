"""Write contexts, candidates and outcomes for the log, and read them back."""

from bayesarms.serving.codec._candidates import (
    read_decision,
    read_logged_items,
    read_offered,
    write_offered,
    write_shown,
)
from bayesarms.serving.codec._contexts import Codec, Definitions, group_alike
from bayesarms.serving.codec._outcomes import plain_outcome

__all__ = [
    "Codec",
    "Definitions",
    "group_alike",
    "plain_outcome",
    "read_decision",
    "read_logged_items",
    "read_offered",
    "write_offered",
    "write_shown",
]
