"""An agent's timeline as it is saved."""

from dataclasses import astuple
from itertools import chain
from typing import Any

import numpy as np

from bayesarms.models import Model
from bayesarms.models.time import (
    Arrivals,
    Blocks,
    Change,
    MeansWatch,
    ResidualsWatch,
    Timeline,
    Watch,
)
from bayesarms.posteriors.changes import Explanations
from bayesarms.storage._values import Reader, Writer

_WATCHES: dict[str, type[Watch]] = {"means": MeansWatch, "residuals": ResidualsWatch}
_NOT_SAVED = ("pending", "provisional")


def write_timeline(model: Model, writer: Writer) -> dict[str, Any]:
    """Call it before the evidence is written, as it takes any provisional outcomes out of that."""
    model.expect(None)
    timeline = model.timeline
    timeline.watch.flush()
    state = {name: value for name, value in vars(timeline.watch).items() if name not in _NOT_SAVED}
    state["blocks"] = [*state["blocks"]]
    state["explanations"] = [[*each] for each in state["explanations"]]
    state["changes"] = [astuple(change) for change in state["changes"]]
    return {
        "adapt": timeline.adapt,
        "now": timeline.now,
        "left": timeline.left,
        "owed": timeline.owed,
        "heard": timeline.heard,
        "arrivals": [*timeline.arrivals],
        "names": writer.value(np.array([*timeline.names.items()], float).reshape(-1, 2)),
        "watch": next(name for name, kind in _WATCHES.items() if kind is type(timeline.watch)),
        "state": writer.value(state),
    }


def read_timeline(data: dict[str, Any], reader: Reader) -> Timeline:
    timeline, state = Timeline(data["adapt"] is True), reader.value(data["state"])
    timeline.now, timeline.left = float(data["now"]), float(data["left"])
    timeline.owed, timeline.heard = (float(data.get(name, 0)) for name in ("owed", "heard"))
    timeline.arrivals = Arrivals(*data.get("arrivals", ()))
    timeline.names = dict(reader.value(data["names"]).tolist())
    timeline.watch = _WATCHES[data["watch"]]()
    state["blocks"] = blocks = Blocks(*state["blocks"])
    state["explanations"] = tuple(Explanations(*each) for each in state["explanations"])
    state["changes"] = tuple(Change(*change) for change in state["changes"])
    arrays = [*blocks, *chain(*state["explanations"])]
    finite = all(np.isfinite(array).all() for array in arrays)
    if not finite or blocks.sums.shape[1] != len(blocks.ends):
        raise ValueError("its sums by period hold impossible numbers")
    if unknown := [name for name in state if not hasattr(timeline.watch, name)]:
        raise ValueError(f"its timeline has the unknown fields {unknown}")
    vars(timeline.watch).update(state)
    return timeline
