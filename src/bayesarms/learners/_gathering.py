"""Move learners' evidence between stacks, and refuse evidence that would change its meaning."""

from collections.abc import Sequence

import numpy as np

from bayesarms.core import Columns
from bayesarms.learners._stack import Evidence, Stack, Stackable, handle_of


def gather(learners: Sequence[Stackable], columns: Columns | None, widen: bool = False) -> Stack:
    """The stack of these learners with one key, in this order. They move there if need be.

    With `widen`, evidence about fewer columns is taken to be about the first ones.
    """
    columns = columns if learners[0].reads_features else None
    handles = [handle_of(learner) for learner in learners]
    current = handles[0].evidence
    if (
        isinstance(current, Stack)
        and not current.stale
        and current.columns == columns
        and len(current.count) == len(handles)
        and all(each.evidence is current and each.row == row for row, each in enumerate(handles))
    ):
        return current
    stack = copy_to_stack(learners, columns, widen)
    for row, handle in enumerate(handles):
        handle.move(stack, row)
    return stack


def copy_to_stack(
    learners: Sequence[Stackable], columns: Columns | None, widen: bool = False
) -> Stack:
    """A new stack with a copy of these learners' evidence. They stay where they are."""
    found = find_evidence(learners)
    for evidence in found:
        check_evidence(evidence, learners[0], columns, widen)
    stack = Stack(learners, columns)
    for evidence, (positions, rows) in found.items():
        stack.merge(np.array(positions), evidence.take(rows))
    return stack


def stack_of(learner: Stackable, columns: Columns | None) -> tuple[Stack, int]:
    """A stack that holds a learner's evidence about these columns, and its row there."""
    handle = handle_of(learner)
    stack = handle.evidence
    if not (isinstance(stack, Stack) and not stack.stale and stack.columns in (None, columns)):
        stack = gather([learner], columns)
    return stack, handle.row


def with_siblings(learner: Stackable, evidence: Evidence) -> Stack:
    """A stack to read a learner from, with all the rows of the stale evidence that it sits in."""
    rows = np.arange(len(evidence.count))
    stack = Stack([learner] * len(rows), evidence.columns)
    stack.merge(rows, evidence.take(rows))
    return stack


def find_evidence(learners: Sequence[Stackable]) -> dict[Evidence, tuple[list[int], list[int]]]:
    """Wherever some of these learners have evidence: their positions here, and their rows there."""
    found: dict[Evidence, tuple[list[int], list[int]]] = {}
    for position, handle in enumerate(map(handle_of, learners)):
        if evidence := handle.known():
            positions, rows = found.setdefault(evidence, ([], []))
            positions.append(position)
            rows.append(handle.row)
    return found


def check_evidence(
    evidence: Evidence, learner: Stackable, columns: Columns | None, widen: bool = False
) -> None:
    """Refuse evidence that would mean something else to this learner, at these columns."""
    if evidence.key != learner.stack_key():
        raise ValueError(
            f"Evidence gathered by {evidence.key} does not fit {learner.stack_key()}. "
            "To change the kind of model, fit it anew"
        )
    old = evidence.columns
    if old is None or columns is None:
        return
    if old.width > columns.width or (old.width < columns.width and not widen):
        raise ValueError(f"X has {columns.width} features, but the learner has seen {old.width}")
    if old.names and columns.names and old.names != columns.names:
        raise ValueError(
            f"Evidence about the columns {list(old.names)} does not fit {list(columns.names)}"
        )


def check_arrays(evidence: Evidence, learner: Stackable, rows: int) -> None:
    """Refuse arrays that are not those of this many learners like this one."""
    classes = learner.outcome_classes
    shapes: dict[str, tuple[int, ...]]
    shapes = {"count": (), "total": (len(classes),) if classes else ()}
    shapes |= learner.shapes_of(evidence)
    wanted = {name: (rows, *shape) for name, shape in shapes.items()}
    if (found := {name: array.shape for name, array in evidence.arrays.items()}) != wanted:
        raise ValueError(f"the evidence has the shapes {found}, where {wanted} are needed")
    for name, array in (evidence.arrays | (evidence.shared or {})).items():
        # With positions failures may be negative, but the trials that they are part of may not.
        counts = array.cumsum(axis=1) if name == "outcomes" and not classes else array
        negative = name in ("count", *learner._nonnegative) and (counts < 0).any()
        if array.dtype != float or negative or not np.isfinite(array).all():
            raise ValueError(f"the evidence {name!r} holds impossible numbers")
