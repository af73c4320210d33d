"""Tables of examples. The rules are those of docs/data-formats.md, in this order.

| Step | Module |
|---|---|
| Text becomes rows of cells, as a sheet is | `delimited`, by `dialect`, `lines` and `widths` |
| Start | `header` |
| End | `layout` |
| Numbers, labels and gaps | `cells` for a column; `numbers` and `spellings` for one cell |
| Left out | `unfit` |
| All columns together, and those of a fitted model | `columns` |

`doubts` only speaks up where a file may mean something else. `large` only saves time.
"""
