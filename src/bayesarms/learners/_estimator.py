"""scikit-learn's base classes, with the types that it does not publish.

To a type checker an untyped base class has every attribute, which would hide a misspelt method.
"""

from typing import TYPE_CHECKING, Any, Self

from bayesarms.core.types import Numbers, Table

__all__ = ["BaseEstimator", "RegressorMixin"]

if TYPE_CHECKING:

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
