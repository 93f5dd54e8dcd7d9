"""Tell whether a transformer is fitted as it was when an agent was saved."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bayesarms.core import digest

NOT_OF_THE_RESULT = ("n_iter_", "n_steps_", "n_samples_", "n_samples_seen_")
"""Fitted attributes that describe the fitting, and have no effect on `transform`."""


def fingerprint(transformer: Any) -> dict[str, Any]:
    """A summary of each fitted attribute: by scikit-learn's rule, those whose names end in `_`."""
    return dict(_summaries(transformer, "", False, ()))


def check_fitted_alike(transformer: Any, saved: dict[str, Any]) -> None:
    """Rounding may differ, and so may the attributes that a version of scikit-learn keeps."""
    for name, new in fingerprint(transformer).items():
        old = saved.get(name, new)
        if isinstance(old, list) and isinstance(new, list):
            same = np.allclose(old, new, rtol=0, atol=1e-4 * old[0] + 1e-6)
        else:
            same = old == new
        if not same:
            raise ValueError(
                f"the transformer has been fitted again since it was saved ({name[1:]} differs), "
                "so its features no longer mean what the agent learned. Pass the transformer as "
                "it was then, or teach a new agent from your log"
            )


def _summaries(value: Any, name: str, fitted: bool, above: tuple[int, ...]) -> Iterator[Any]:
    """Walk through nested transformers. `above` has the ids of those that hold this value."""
    if id(value) in above:
        return
    if hasattr(value, "transform") and not hasattr(value, "shape"):
        for key, inner in getattr(value, "__dict__", {}).items():
            is_fitted = key.endswith("_") and key[0] != "_" and key not in NOT_OF_THE_RESULT
            yield from _summaries(inner, f"{name}.{key}", is_fitted, (*above, id(value)))
    elif isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
        for index, inner in enumerate(value):
            yield from _summaries(inner, f"{name}[{index}]", fitted, (*above, id(value)))
    elif fitted and isinstance(value, Mapping):  # such as a vocabulary
        yield name, _of_labels(sorted(f"{k}:{v!s}" for k, v in value.items() if np.isscalar(v)))
    elif fitted and (np.isscalar(value) or isinstance(value, list) or hasattr(value, "shape")):
        array = np.ravel(value.data if hasattr(value, "nnz") else np.asarray(value))
        if array.dtype.kind in "biuf":
            yield name, _of_numbers(array)
        else:
            yield name, _of_labels([str(each) for each in array if np.isscalar(each)])


def _of_numbers(values: Any) -> list[float]:
    """The length of the vector and two projections of it. No one large value hides the others."""
    values = np.arcsinh(np.nan_to_num(values.astype(float)))
    angles = np.arange(1.0, len(values) + 1) ** 1.5
    return [
        float(x) for x in (np.linalg.norm(values), values @ np.sin(angles), values @ np.cos(angles))
    ]


def _of_labels(labels: list[str]) -> float:
    return digest(ascii(labels).encode())
