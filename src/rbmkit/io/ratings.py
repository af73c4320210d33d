"""Long tables, with one entry of a matrix in each row: user, item, rating."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from rbmkit.io import selection
from rbmkit.io.guards import check_width
from rbmkit.io.options import hint, listed, quoted
from rbmkit.io.source import NumberStyle, Source
from rbmkit.io.table.columns import Columns
from rbmkit.io.table.unfit import ID_NAME


def pivoted(table: Columns) -> Source:
    """A sparse frame, users by items, whose absent entries are gaps."""
    from rbmkit.data.table import sparse_with_gaps  # It brings in torch.

    places = selection.positions(table.options.pivot or (), table.names, "pivot")
    if len(places) != 3:
        raise ValueError(f"{hint('pivot', 'user,item,rating')} takes three different columns.")
    (rows, users), (columns, items) = (_keys(table, place) for place in places[:2])
    values, _ = table.numbers(places[2])
    check_width(len(items))
    rated = np.flatnonzero(~np.isnan(values))
    if len(again := rated[pd.Index((rows * len(items) + columns)[rated]).duplicated()]):
        row = again[0]
        raise ValueError(
            f"{table.grid.place(row)} gives {quoted(users[rows[row]])} a second value for "
            f"{quoted(items[columns[row]])}. Keep one of them."
        )
    if table.expected and table.expected.names:  # A model's other items are simply not rated.
        items += sorted(set(table.expected.names) - set(items))
    matrix = sp.csc_array((values[rated], (rows[rated], columns[rated])), (len(users), len(items)))
    picked, labels = selection.pick(items, table.options, table.expected, table.log, named=True)
    matrix = matrix[:, picked]
    if not matrix.nnz:
        raise ValueError(f"it has no value for any of {listed(labels)}.")
    table.log.note(f"Pivoted {matrix.nnz:,} values; the entries that are not listed are gaps.")
    return Source(sparse_with_gaps(matrix, labels, pd.Index(users, name=table.names[places[0]])))


def _keys(table: Columns, place: int) -> tuple[NDArray[Any], list[str]]:
    """Each row's code, and the distinct keys, in order of number or else of text."""
    if table.is_spelled(place):
        cells = table.cells(place)
        codes, keys = cells.codes, list(cells.counts)
    else:
        codes, numbers = pd.factorize(table.grid.columns[place], use_na_sentinel=False)
        keys = ["" if np.isnan(number) else NumberStyle().write(number) for number in numbers]
    if "" in keys:
        row = int(np.argmax(codes == keys.index("")))
        raise ValueError(f"{table.grid.place(row)} has no {quoted(table.names[place])}. Mend it.")
    order = sorted(range(len(keys)), key=lambda i: (len(keys[i]) * keys[i].isdigit(), keys[i]))
    return np.argsort(order)[codes], [keys[i] for i in order]


def suggest_pivot(table: Columns) -> None:
    """Names the option if the first two columns look like the keys of the third."""
    columns = table.grid.columns
    if table.expected or len(columns) not in (3, 4) or table.is_text(2):
        return
    (rows, users), (places, items) = (pd.factorize(column) for column in columns[:2])
    recur = all(5 <= len(keys) <= len(rows) / 1.5 for keys in (users, items))
    if recur and pd.Index(rows * len(items) + places).is_unique and len(pd.unique(columns[2])) > 1:
        keys = ",".join(table.names[:3] if table.named else "012")
        (table.log.warn if any(map(ID_NAME.search, table.names[:2])) else table.log.note)(
            f"No two rows share both {listed(table.names[:2])}. If each row is one entry of a "
            f"matrix, such as a rating, pass {hint('pivot', keys)}."
        )
