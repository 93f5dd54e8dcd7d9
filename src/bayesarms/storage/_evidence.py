"""Evidence as it is saved: one block of arrays for the learners that have seen the same columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesarms.core import Columns
from bayesarms.learners import (
    Adapter,
    Evidence,
    Key,
    Stackable,
    StackedLearner,
    check_arrays,
    check_evidence,
    find_evidence,
    handle_of,
)
from bayesarms.models import Model
from bayesarms.storage._migrations import read_1_1_periods
from bayesarms.storage._values import Reader, Writer

_TALLIES = ("count", "total")


def write_evidence(learners: Sequence[Stackable], writer: Writer) -> list[Any]:
    alike: dict[tuple[Key, Columns | None, Evidence | None], list[tuple[list[int], Evidence]]] = {}
    for evidence, (positions, rows) in find_evidence(learners).items():
        for position in positions:
            check_evidence(evidence, learners[position], None)
        apart = None if evidence.shared is None else evidence
        parts = alike.setdefault((evidence.key, evidence.columns, apart), [])
        parts.append((positions, evidence.take(rows)))
    blocks = []
    for (key, columns, _), parts in alike.items():
        positions = [position for some, _ in parts for position in some]
        names, shared = parts[0][1].arrays, parts[0][1].shared
        arrays = {name: np.concatenate([part.arrays[name] for _, part in parts]) for name in names}
        check_arrays(Evidence(key, columns, arrays, shared), learners[positions[0]], len(positions))
        blocks.append(
            {
                "learners": writer.value(np.array(positions, dtype=np.uint32)),
                "columns": write_columns(columns, writer),
                "arrays": {name: writer.value(array) for name, array in arrays.items()},
            }
        )
        if shared is not None:
            blocks[-1]["shared"] = {name: writer.value(array) for name, array in shared.items()}
    return blocks


def read_evidence(
    blocks: list[Any], learners: Sequence[Stackable], reader: Reader, model: Model | None = None
) -> None:
    """Point each learner at its row. Nothing is allocated for a width until it is used.

    A subclass of a built-in learner may have been stacked when it was saved and not now, or the
    reverse, so the block may hold more than the learner takes, or only its tallies.
    """
    for block in blocks:
        positions = reader.value(block["learners"]).tolist()
        owners = [learners[position] for position in positions]
        columns = read_columns(block["columns"], reader)
        arrays = {name: reader.value(array) for name, array in block["arrays"].items()}
        if (shared := block.get("shared")) is not None:
            shared = {name: reader.value(array) for name, array in shared.items()}
        if "by_period" in arrays:
            shared = read_1_1_periods(arrays, shared, model, positions)
        tallies = {name: arrays[name] for name in _TALLIES}
        checked: dict[Key, Evidence] = {}
        for row, owner in enumerate(owners):
            targets = [(owner, arrays)]
            if len(arrays) > len(tallies):
                if isinstance(owner, Adapter) and isinstance(owner.learner, StackedLearner):
                    targets = [(owner, tallies), (owner.learner, arrays)]
            elif own := handle_of(owner).learned():
                at = handle_of(owner).row  # its own tallies include any importance weights
                own.arrays["total"][at] *= tallies["count"][row] / own.count[at]
                own.count[at] = tallies["count"][row]
                continue
            for learner, its_arrays in targets:
                if (key := learner.stack_key()) not in checked:
                    its_shared = shared if its_arrays is arrays else None
                    checked[key] = Evidence(key, columns, its_arrays, its_shared)
                    check_arrays(checked[key], learner, len(owners))
                handle_of(learner).move(checked[key], row)


def write_columns(columns: Columns | None, writer: Writer) -> Any:
    if columns is None:
        return None
    names = None if columns.names is None else [writer.token(name) for name in columns.names]
    return {"width": int(columns.width), "names": names}


def read_columns(data: Any, reader: Reader) -> Columns | None:
    if data is None:
        return None
    width, names = data["width"], reader.value(data["names"])
    if type(width) is not int or not 0 <= width < 2**40 or (names and len(names) != width):
        raise ValueError(f"it claims {width!r} columns")
    return Columns(width, None if names is None else tuple(names))
