"""scikit-learn's base classes, with the types that it does not publish.

To a type checker an untyped base class has every attribute, which would hide a misspelt method.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

from bayesarms.core.types import Numbers, Table

__all__ = ["BaseEstimator", "RegressorMixin", "available_if"]

if TYPE_CHECKING:
    Method = TypeVar("Method")

    def available_if(check: Callable[[Any], bool]) -> Callable[[Method], Method]: ...

    class BaseEstimator:
        def get_params(self, deep: bool = True) -> dict[str, Any]: ...
        def set_params(self, **params: object) -> Self: ...
        def get_metadata_routing(self) -> Any: ...
        def set_fit_request(self, **requests: object) -> Self: ...
        def __sklearn_tags__(self) -> Any: ...

    class RegressorMixin:
        def score(self, X: Table, y: Numbers, sample_weight: Numbers | None = None) -> float: ...

else:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.metaestimators import available_if
