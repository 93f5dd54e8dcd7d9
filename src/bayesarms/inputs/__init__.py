"""Read what users pass in. This is the only package that knows of frames, labels and dtypes."""

from bayesarms.inputs import cells, labels, periods
from bayesarms.inputs._arrays import (
    as_array,
    as_column,
    as_floats,
    for_each_row,
    in_range,
    is_column,
    is_missing,
    read_tokens,
    read_weights,
)
from bayesarms.inputs._available import read_available
from bayesarms.inputs._candidates import (
    in_column_order,
    read_catalogue,
    read_features,
    read_list,
    read_shown,
)
from bayesarms.inputs._cells import read_cells, read_table
from bayesarms.inputs._conditions import Condition, find_conditions
from bayesarms.inputs._contexts import (
    as_matrix,
    check_transformer,
    match_columns,
    read_by_arm,
    read_contexts,
    read_transformed,
)
from bayesarms.inputs._feedback import (
    read_by_row,
    read_counts,
    read_named,
    read_one_outcome,
    read_periods,
    read_pulled,
    read_slots,
    slate_outcomes,
)
from bayesarms.inputs._frames import as_frame, count_rows, take_rows, token_frame
from bayesarms.inputs._joining import join_tables
from bayesarms.inputs._requests import read_candidates, read_offsets, read_shown_offsets

__all__ = [
    "Condition",
    "as_array",
    "as_column",
    "as_floats",
    "as_frame",
    "as_matrix",
    "cells",
    "check_transformer",
    "count_rows",
    "find_conditions",
    "for_each_row",
    "in_column_order",
    "in_range",
    "is_column",
    "is_missing",
    "join_tables",
    "labels",
    "match_columns",
    "periods",
    "read_available",
    "read_by_arm",
    "read_by_row",
    "read_candidates",
    "read_catalogue",
    "read_cells",
    "read_contexts",
    "read_counts",
    "read_features",
    "read_list",
    "read_named",
    "read_offsets",
    "read_one_outcome",
    "read_periods",
    "read_pulled",
    "read_shown",
    "read_shown_offsets",
    "read_slots",
    "read_table",
    "read_tokens",
    "read_transformed",
    "read_weights",
    "slate_outcomes",
    "take_rows",
    "token_frame",
]
