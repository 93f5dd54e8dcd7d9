"""What may be chosen: an agent's own arms, or the items that a request brings."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core import checks
from bayesarms.core._arm import Arm, bare_arm
from bayesarms.core._groups import group_rows
from bayesarms.core.types import ALL, Bools, Floats, Ints, Selection

NO_ARMS = "add one, or give a SharedModelAgent candidates= (a live log needs log_candidates)"


class UnknownArmError(KeyError, ValueError):
    """A token that names no arm is both a missing key and a bad value."""

    __str__ = ValueError.__str__


class CandidateSet(Mapping[Any, Any]):
    """Tokens in order, with any features and offsets. It reads as a dict from token to features.

    Choices and feedback refer to a candidate by its index here. A set never changes once it is in
    use. If the rows of a request have different lists, those stand one after another in one set.
    """

    own = False
    """Whether these are the agent's arms, rather than items that a request brought."""

    spans: Ints | None = None
    """If rows have different lists: where each row's starts and stops, of shape (rows, 2)."""

    start = 0
    """For one of those lists, its first index in the whole set."""

    offsets: Floats | None = None
    """What to add to each prediction, of shape (rows or 1, longest list), in each list's order."""

    charges: Floats | None = None
    """Under a budget, what to take off each reward. It has the shape that offsets have."""

    outcome_charges: Floats | None = None
    """And what to take off for each unit of a candidate's outcome."""

    numbers: Ints
    """Set by the model: its number for each candidate, or -1 for one that was never an arm."""

    table: Any = None
    """Set by the model: a row for each candidate, in the form that its featurizer reads."""

    known: Mapping[Any, Arm[Any]] = {}
    """Set by the model: the agent's arms, by token."""

    def __init__(
        self, tokens: list[Any], features: Any = None, names: tuple[Hashable, ...] | None = None
    ) -> None:
        """`features` is an array of floats or objects with a row a token, and `names` columns."""
        self.tokens, self.features, self.names = tokens, features, names

    @cached_property
    def index(self) -> dict[Any, int]:
        return dict(zip(self.tokens, range(len(self.tokens)), strict=True))

    @cached_property
    def indices(self) -> Ints:
        return np.arange(len(self.tokens))

    @cached_property
    def single_slates(self) -> Ints:
        """For each candidate, the result of a pull that chose just it: shape (candidates, 1, 1)."""
        return self.indices[:, None, None]

    @cached_property
    def token_array(self) -> NDArray[Any]:
        return np.fromiter(self.tokens, dtype=object, count=len(self.tokens))

    @cached_property
    def arm_array(self) -> NDArray[Any]:
        """The agent's `Arm` for each token, or else a plain one for the policy to return."""
        arms = (self.known.get(token) or bare_arm(token) for token in self.tokens)
        return np.fromiter(arms, dtype=object, count=len(self.tokens))

    @cached_property
    def has_reward_function(self) -> Bools | None:
        """A flag for each candidate, or None if none has one."""
        arms = map(self.known.get, self.tokens if self.known else ())
        flags = [arm is not None and arm.reward_function is not None for arm in arms]
        return np.array(flags) if any(flags) else None

    @cached_property
    def longest(self) -> int:
        """The length of the longest list."""
        return len(self.tokens) if self.spans is None else int(np.diff(self.spans).max())

    def replace(self, **changes: Any) -> "CandidateSet":
        """The same tokens, with other values for some attributes."""
        result = object.__new__(CandidateSet)
        result.__dict__ = vars(self) | changes
        return result

    def take(self, indices: Selection) -> "CandidateSet":
        """Just these candidates, as one list with no offsets."""
        tokens = self.tokens
        tokens = tokens[indices] if isinstance(indices, slice) else [tokens[i] for i in indices]
        features = None if self.features is None else self.features[indices]
        return CandidateSet(tokens, features, self.names)

    def at_rows(self, rows: Selection) -> "CandidateSet":
        """The same candidates, with the lists and offsets of just these rows."""
        changes: dict[str, Any] = {}
        if self.spans is not None:
            changes = {"spans": self.spans[rows], "longest": self.longest}
        for name, values in (("offsets", self.offsets), ("charges", self.charges)):
            if values is not None and len(values) > 1:
                changes[name] = values[rows]
        return self.replace(**changes) if changes else self

    def lists(self) -> Iterator[tuple[Selection, "CandidateSet"]]:
        """Each list that some rows have: those rows, and the list with their offsets."""
        if self.spans is None:
            yield ALL, self
            return
        for start, rows in group_rows(self.spans[:, 0]):
            part = self.take(span := slice(start, self.spans.item(rows[0], 1)))
            part.start, part.known = start, self.known
            if hasattr(self, "numbers"):
                part.numbers = self.numbers[span]
                part.table = None if self.table is None else self.table[span]
            if self.offsets is not None:
                part.offsets = self.offsets[rows, : len(part)]
            if self.charges is not None:
                part.charges = self.charges[rows, : len(part)]
            if self.outcome_charges is not None:
                part.outcome_charges = self.outcome_charges[span]
            yield rows, part

    def positions(self, rows: Ints, indices: Ints) -> Ints:
        """Where each of these candidates stands in its row's own list."""
        return indices if self.spans is None else indices - self.spans[rows, 0]

    def offsets_of(self, rows: Ints, indices: Ints) -> Floats | None:
        """The offset of each of these candidates in its row."""
        if self.offsets is None:
            return None
        return self.offsets[rows % len(self.offsets), self.positions(rows, indices)]

    def find(self, tokens: list[Any], name: str, strict: bool = True) -> Ints:
        """Each token's index, in its own row's list if rows have different ones.

        `name` is the argument that they came in. Unless `strict`, an unknown token gives -1.
        """
        if self.spans is None:
            try:
                return np.fromiter(map(self.index.__getitem__, tokens), np.intp, len(tokens))
            except (KeyError, TypeError):
                found = np.array([self.index[t] if t in self else -1 for t in tokens], np.intp)
        else:
            checks.same_length(len(tokens), name, candidates=len(self.spans))
            found = self.spans[:, 0].copy()
            if self.token_array[found].tolist() != tokens:  # else each is the first of its list
                for rows, part in self.lists():
                    own = part.find([tokens[row] for row in np.asarray(rows)], name, strict=False)
                    found[rows] = np.where(own < 0, -1, own + part.start)
        if strict and (found < 0).any():
            row = int(found.argmin())
            raise self.unknown(tokens[row], f" (row {row} of {name})")
        return found

    def unknown(self, token: Any, where: str = "") -> UnknownArmError:
        if self.own:
            return unknown_arm(token, self.tokens, where)
        whose = "" if self.spans is None else " of its own row"
        return UnknownArmError(f"Arm {token!r}{where} is not among the candidates{whose}")

    def records(self) -> list[Any]:
        """Each candidate's features as plain data: a dict if the columns have names."""
        if self.features is None:
            return [None] * len(self.tokens)
        rows: list[Any] = self.features.tolist()
        return [dict(zip(self.names, row, strict=True)) for row in rows] if self.names else rows

    def __getitem__(self, token: Any) -> Any:
        return self.take(np.array([self.index[token]])).records()[0]

    def __contains__(self, token: object) -> bool:
        try:
            return token in self.index
        except TypeError:
            return False

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tokens)

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        return f"<{len(self):,} candidates>"

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached properties, which can be made again."""
        cached = {k for k, v in vars(CandidateSet).items() if isinstance(v, cached_property)}
        return {name: value for name, value in vars(self).items() if name not in cached}


def unknown_arm(token: Any, tokens: Iterable[Any], where: str = "") -> UnknownArmError:
    known = [repr(token) for token, _ in zip(tokens, range(9), strict=False)]
    listed = ", ".join(known[:8]) + (", ..." if len(known) > 8 else "")
    advice = f"The arms are {listed}" if listed else f"There are none: {NO_ARMS}"
    return UnknownArmError(f"There is no arm {token!r}{where}. {advice}")
