"""Type aliases, and the limits that every layer shares."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Final, Literal, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Token = TypeVar("Token", bound=Hashable)


class SupportsArray(Protocol):
    """A NumPy array or scalar, or a pandas, polars or Arrow column or table."""

    def __array__(self) -> Any: ...


class SupportsShape(Protocol):
    """An array, a sparse matrix or a frame."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class Transformer(Protocol):
    """A fitted scikit-learn transformer, or anything else with its `transform`."""

    def transform(self, X: Any, /) -> Any: ...


# What users pass in.
Seed: TypeAlias = (
    int
    | np.integer[Any]
    | np.random.SeedSequence
    | np.random.Generator
    | np.random.RandomState
    | None
)
Table: TypeAlias = SupportsShape | SupportsArray | Sequence[object]
"""Rows: an array, a sparse matrix, a frame, or a list of lists or records."""
Number: TypeAlias = float | Decimal
Numbers: TypeAlias = Number | SupportsArray | Sequence["Numbers"] | Mapping[Any, "Numbers"]
"""One number, or several in a list, array, Series or dict."""
Outcomes: TypeAlias = Hashable | SupportsArray | Sequence[object] | Mapping[Any, object]
"""As `Numbers`, but a `DirichletCategorical` takes its classes."""
Tokens: TypeAlias = Token | Sequence[Token] | SupportsArray
"""One arm's token, or one for each row."""
Periods: TypeAlias = Hashable | Sequence[Hashable] | SupportsArray
"""One label, such as a date, or one for each row."""
Available: TypeAlias = (
    Iterable[Token] | Sequence[bool] | Sequence[Sequence[int] | SupportsArray] | SupportsArray
)
"""Tokens; flags or stock by token; or a mask with a column for each arm."""
Candidates: TypeAlias = Table | Mapping[Any, object] | Iterable[object]
"""A table of items or a collection of tokens, for all rows or in a list with one for each."""
Offsets: TypeAlias = Numbers | Table | Mapping[Any, float] | Iterable[object]
"""A number for each candidate, in their order or by token, for all rows or for each."""
Floor: TypeAlias = float | Mapping[Any, float]
"""The least probability of every arm, or of some arms by token."""
SlotChances: TypeAlias = Literal["learn", "cascade"] | Sequence[Number] | SupportsArray
"""Each slot's chance of being seen, or how to find it."""
Slots: TypeAlias = int | np.integer[Any] | Sequence[int] | SupportsArray
"""One slot, counted from 0, or one for each row."""
RewardFunction: TypeAlias = Callable[..., Numbers]

# What the library works on.
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Any
"""A two-dimensional float array, or a SciPy CSR array."""
Selection: TypeAlias = Ints | slice
"""Some entries along the first axis of an array."""

ALL: Final = slice(None)
"""The selection of every entry, which takes no copy."""

PLAIN_NUMBERS = frozenset({int, float, bool, np.float64, np.int64, np.bool_})

LARGEST = 1e50
"""The largest input accepted. Products of six such numbers still fit in a float."""

CELLS = 2**16
"""How many numbers a batch works on at a time: enough to hide overhead, few enough for cache."""
