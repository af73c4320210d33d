"""Tables of examples, in the order in which they are read.

`delimited` splits text into rows, by `dialect` and `lines`; a sheet has them. `header` and `layout`
find where the table starts and ends. `columns` decides what each column is and which are left out,
with `cells` for those that are text; `spellings` and `numbers` judge a single cell.
"""
