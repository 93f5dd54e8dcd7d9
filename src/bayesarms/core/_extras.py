"""Import an optional dependency, or say how to install it."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, from the {extra!r} extra. In a checkout, run: "
            f'pip install ".[{extra}]" (as a requirement, it is bayesarms[{extra}])'
        ) from error
