"""Random rows from an HDF5 dataset, which can only be read fast in long runs."""

import threading
from typing import Any

import numpy as np

from rbmkit.data.cells import Array, row_numbers

_MIN_BLOCK_BYTES = 1 << 16
_MAX_BLOCK_BYTES = 1 << 22
_WINDOW_BYTES = 1 << 25


class BlockReader:
    """Reads whole blocks of rows and keeps the most recently used ones.

    An epoch that visits one window of random blocks after another reads each block once. There
    is room for two windows, since a batch may straddle them.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        n_rows, n_columns = dataset.shape
        row_bytes = n_columns * dataset.dtype.itemsize
        stored_rows = dataset.chunks[0] if dataset.chunks else 1
        whole_chunks = stored_rows * max(1, _MIN_BLOCK_BYTES // (stored_rows * row_bytes))
        self._block_rows = max(1, min(whole_chunks, _MAX_BLOCK_BYTES // row_bytes, n_rows))
        self._n_blocks = -(-n_rows // self._block_rows)
        self._window = max(1, _WINDOW_BYTES // (self._block_rows * row_bytes))
        n_slots = min(2 * self._window, self._n_blocks)
        self._slots = np.empty((n_slots, self._block_rows, n_columns), dataset.dtype)
        self._slot_of = np.full(self._n_blocks, -1)
        self._block_in = np.full(n_slots, -1)
        self._last_used = np.zeros(n_slots, np.int64)
        self._lock = threading.Lock()

    def take(self, rows: Array) -> Array:
        blocks, offsets = np.divmod(rows, self._block_rows)
        needed = np.unique(blocks)
        taken = np.empty((len(rows), self._slots.shape[2]), self._slots.dtype)
        with self._lock:
            for start in range(0, len(needed), len(self._slots)):
                group = needed[start : start + len(self._slots)]
                self._load(group)
                inside = (blocks >= group[0]) & (blocks <= group[-1])
                taken[inside] = self._slots[self._slot_of[blocks[inside]], offsets[inside]]
        return taken

    def order(self, rows: Array | None, generator: np.random.Generator) -> Array:
        """The positions in ``rows`` (None for all), shuffled within equal windows of blocks."""
        edges = np.append(np.arange(self._n_blocks) * self._block_rows, len(self._dataset))
        by_row = None if rows is None else np.argsort(rows)
        if rows is not None:
            edges = np.searchsorted(rows, edges, sorter=by_row)
        order, start = row_numbers(edges[-1]), 0
        n_windows = -(-self._n_blocks // self._window)
        for window in np.array_split(generator.permutation(self._n_blocks), n_windows):
            mixed = np.concatenate([np.arange(edges[block], edges[block + 1]) for block in window])
            generator.shuffle(mixed)
            order[start : start + len(mixed)] = mixed if by_row is None else by_row[mixed]
            start += len(mixed)
        return order

    def _load(self, blocks: Array) -> None:
        now = self._last_used.max() + 1
        slots = self._slot_of[blocks]
        self._last_used[slots[slots >= 0]] = now
        if slots.min() >= 0:
            return
        for block, slot in zip(blocks[slots < 0], np.argsort(self._last_used), strict=False):
            rows = self._dataset[block * self._block_rows : (block + 1) * self._block_rows]
            if self._block_in[slot] >= 0:
                self._slot_of[self._block_in[slot]] = -1
            self._slots[slot, : len(rows)] = rows
            self._slot_of[block], self._block_in[slot], self._last_used[slot] = slot, block, now
