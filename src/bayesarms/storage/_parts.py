"""Learners and policies as they are saved: ours by their parameters, a user's by what it holds."""

import inspect
from collections.abc import Mapping
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any

import numpy as np

from bayesarms import agents, learners, policies
from bayesarms.core import parameter_names
from bayesarms.inputs import is_column, labels
from bayesarms.learners import StackedLearner, resume_stream, state_methods, stream_of
from bayesarms.policies import Kaufmann
from bayesarms.storage._evidence import read_evidence, write_evidence
from bayesarms.storage._values import MissingCodeError, NotPlainError, Reader, Writer

_INHERITED = ("_handle", "_engine")
"""The attributes that subclasses inherit from built-in learners and agents, saved elsewhere."""

_ABSTRACT = (StackedLearner, policies.ScoringPolicy, policies.Policy)

_ADVICE = "Keep its state in numbers, text, lists, dicts and arrays, or add get_state and set_state"


def write_part(part: Any, writer: Writer, stacked: bool = False) -> dict[str, Any]:
    """`stacked` says that the part is a learner whose evidence is saved with its agent's."""
    kind = builtin_class(part)
    data: dict[str, Any] = _write_parameters(part, kind) if kind else {"own": type(part).__name__}
    if isinstance(part, StackedLearner) and not stacked:
        data["evidence"] = write_evidence([part], writer)
    if kind is None or not isinstance(part, StackedLearner | policies.ScoringPolicy):
        data |= _write_contents(part, writer)
    return data


def read_part(data: dict[str, Any], reader: Reader, like: Any, role: str) -> Any:
    """`like` is the object that has its code, if any, and `role` is what errors call this one."""
    if "class" in data:
        part = _read_parameters(data, reader, like, role)
    elif type(like).__name__ != data["own"] or _is_ours(type(like)):
        raise MissingCodeError(f"{role}, a {data['own']}")
    else:
        part = deepcopy(like)
    if "attributes" in data:
        read_attributes(data, reader, part, role)
    if "state" in data:
        part.set_state(reader.value(data["state"]))
    read_evidence(data.get("evidence", []), [part], reader)
    return part


def write_attributes(part: Any, writer: Writer, strict: bool = True) -> dict[str, Any]:
    """Everything in a part's `__dict__`, as plain data, as a built-in part, or by name if code.

    Unless `strict`, whatever is none of those is left out.
    """
    name, attributes, functions, parts = type(part).__name__, {}, [], {}
    slots = any(getattr(kind, "__slots__", ()) for kind in type(part).__mro__)
    if strict and (slots or isinstance(part, dict | list | set) or not hasattr(part, "__dict__")):
        raise TypeError(f"{name} cannot be saved: it keeps state outside its __dict__. {_ADVICE}")
    for key, value in getattr(part, "__dict__", {}).items():
        if key in _inherited(part):
            continue
        if inspect.isroutine(value) or isinstance(value, type | np.ufunc | partial | Kaufmann):
            functions.append(key)
        elif builtin_class(value) and not isinstance(value, agents.BaseAgent):
            parts[key] = write_part(value, writer)
        else:
            try:
                attributes[key] = writer.value(value)
            except NotPlainError as error:
                if strict:
                    raise TypeError(
                        f"{name} cannot be saved: its attribute {key!r} may hold evidence, and "
                        f"{error}. {_ADVICE}"
                    ) from None
    return {"attributes": attributes, "lent": functions} | ({"parts": parts} if parts else {})


def read_attributes(data: dict[str, Any], reader: Reader, part: Any, role: str) -> None:
    """Fill a part that has the right code with the attributes that were saved."""
    state = getattr(part, "__dict__", {})
    if missing := [key for key in data["lent"] if key not in state]:
        raise MissingCodeError(f"the function that is the {missing[0]} of {role}")
    saved = {key: reader.value(value) for key, value in data["attributes"].items()}
    saved |= {key: state[key] for key in data["lent"]}
    for key, inner in data.get("parts", {}).items():
        saved[key] = read_part(inner, reader, state.get(key), f"the {key} of {role}")
    if "state" not in data:
        state.clear()  # nothing that `like` has learned is kept
    state.update(saved)


def builtin_class(part: Any) -> type | None:
    """The built-in class of a part, or the one that its class extends without adding anything."""
    kind: Any = type(part)
    base = _builtin_base(kind)
    if base is None or base is kind:
        return base
    known = {*parameter_names(base), *_inherited(part), "_rng"}
    return base if vars(part).keys() <= known else None


def is_builtin(part: Any) -> bool:
    return builtin_class(part) is not None


def parameters(part: Any) -> dict[str, Any]:
    """The arguments that would build this built-in learner or policy again."""
    return {name: getattr(part, name) for name in parameter_names(part.__class__)}


def _inherited(part: Any) -> tuple[str, ...]:
    return _INHERITED if isinstance(part, StackedLearner | agents.BaseAgent) else ()


def _exported(name: str) -> Any:
    """The class that a package exports under this name, if it is a learner, policy or agent."""
    for package, method in ((learners, "partial_fit"), (policies, "select"), (agents, "pull")):
        if name in package.__all__ and hasattr(kind := getattr(package, name), method):
            return None if kind in _ABSTRACT else kind
    return None


def _is_ours(kind: type) -> bool:
    return _exported(kind.__name__) is kind


@lru_cache(1024)
def _builtin_base(kind: type) -> type | None:
    if _is_ours(kind):
        return kind
    bases = [base for base in kind.__bases__ if base.__name__ != "Generic"]
    if len(bases) != 1 or (base := _builtin_base(bases[0])) is None:
        return None
    given = vars(type("Empty", (base,), {}))  # Python and scikit-learn put these in every subclass
    for name, value in vars(kind).items():
        if name not in given and (callable(value) or not name.startswith("__")):
            return None
    return base


def _write_parameters(part: Any, kind: type) -> dict[str, Any]:
    written: dict[str, Any] = {}
    functions = []
    for key, value in parameters(part).items():
        if type(value) is Kaufmann:
            written[key] = {"kaufmann": [value.horizon, value.c]}
        elif callable(value):
            functions.append(key)
        else:
            written[key] = _write_parameter(f"{kind.__name__}'s {key}", value)
    data: dict[str, Any] = {"class": kind.__name__, "parameters": written, "lent": functions}
    if kind is not type(part):
        data["subclass"] = type(part).__name__
    if isinstance(part, StackedLearner) and (stream := stream_of(part)):
        data["stream"] = Writer().value(stream)
    return data


def _write_parameter(name: str, value: Any) -> Any:
    """In line, so that learners with equal parameters are written alike, and only once."""
    if type(value) is not float:
        record = labels.read_record(value)
        if record and (isinstance(value, Mapping) or not labels.is_default(record[0])):
            value = dict(zip(*record, strict=True))
        elif is_column(value) and type(value) is not list:
            value = np.asarray(value)
    try:
        return Writer().value(value)
    except NotPlainError as error:
        raise TypeError(f"{name} cannot be saved: {error}") from None


def _read_parameters(data: dict[str, Any], reader: Reader, like: Any, role: str) -> Any:
    if (kind := _exported(data["class"])) is None:
        raise ValueError(f"it has a {data['class']}, which this release lacks. Upgrade bayesarms")
    if type(like).__name__ == data.get("subclass") and isinstance(like, kind):
        kind = type(like)
    given = {
        key: Kaufmann(*value["kaufmann"])
        if type(value) is dict and "kaufmann" in value
        else reader.value(value)
        for key, value in data["parameters"].items()
    }
    for key in data["lent"]:
        given[key] = getattr(like, key, None)
        if not callable(given[key]):
            raise MissingCodeError(f"the function that is the {key} of {role}, a {data['class']}")
    part = kind(**given)
    if "stream" in data:
        resume_stream(part, reader.value(data["stream"]))
    return part


def _write_contents(part: Any, writer: Writer) -> dict[str, Any]:
    """What a part says that its state is or, if it does not say, its attributes."""
    if not (methods := state_methods(part)):
        return write_attributes(part, writer)
    try:
        state = writer.value(methods[0]())
    except NotPlainError as error:
        raise TypeError(f"{type(part).__name__}.get_state must give plain data: {error}") from None
    # Plain attributes go too: settings that the state leaves out, or a wrapper's own records.
    attributes = write_attributes(part, writer, strict=False)
    return attributes | {"state": state}
