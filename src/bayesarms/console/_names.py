"""Name arms in text, as a command line and a link must."""

from collections.abc import Iterable
from typing import Any

from bayesarms.core import display


def by_name(tokens: Iterable[Any]) -> dict[str, Any]:
    """Tokens by their text; or by their `repr` if two would look alike, as 1 and "1" do."""
    unique = dict.fromkeys(tokens)
    name = str if len(set(map(str, unique))) == len(unique) else repr
    return {name(token): token for token in unique}


def find_arm(name: str, arms: dict[str, Any]) -> Any:
    if name not in arms:
        raise ValueError(f"The bandit has no arm {name!r}. {display.suggest(name, list(arms))}")
    return arms[name]
