"""Keep all workers to the columns of the first request, which the bandit's row records."""

from typing import Any

from bayesarms.core import Columns
from bayesarms.serving.db import Row, plain_tokens, to_json
from bayesarms.serving.replica._replica import Replica


def adopt_columns(replica: Replica, head: Row) -> bool:
    """Take the columns that the bandit's row has fixed, and say whether they have changed."""
    if (stored := {"columns": head.columns, "features": head.features}) == replica.stored_shape:
        return False
    with replica.engine.lock:
        model, replica.stored_shape = replica.model, stored
        if head.columns is not None:
            width, names, *of_items = replica.template.tokens(head.columns)
            model.columns = Columns(width, names and tuple(names))
            if of_items:
                model.item_columns = Columns(of_items[0], of_items[1] and tuple(of_items[1]))
        if model.transformer is None:
            model.features = model.columns
        elif head.features and head.features != (model.features and model.features.width):
            model.features = Columns(head.features)
    return True


def new_columns(replica: Replica) -> dict[str, Any]:
    """What this copy knows of X and the bandit's row does not, by the row's column."""
    model, shape = replica.model, dict[str, Any]()
    if columns := model.columns:
        known = [columns.width, plain_tokens(columns.names or ()) or None]
        if (items := model.item_columns) and replica.template.no_table:
            known += items.width, plain_tokens(items.names or ()) or None
        shape["columns"] = to_json(known)
    if model.transformer is not None and model.features:
        shape["features"] = model.features.width
    return {name: value for name, value in shape.items() if value != replica.stored_shape[name]}
