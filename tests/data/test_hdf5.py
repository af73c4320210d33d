import numpy as np
import pytest
import torch

from rbmkit.data import hdf5
from rbmkit.data.encoding import Encoding
from rbmkit.data.rows import Rows
from rbmkit.data.table import as_table

h5py = pytest.importorskip("h5py")
X = np.random.default_rng(0).random((1003, 8))


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_MIN_BLOCK_BYTES", 10 * 64)
    monkeypatch.setattr(hdf5, "_WINDOW_BYTES", 100 * 64)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        yield file


@pytest.mark.parametrize("layout", [{}, {"chunks": (7, 3), "compression": "gzip"}])
def test_random_rows_match_the_array_while_blocks_come_and_go(file, layout):
    table = as_table(file.create_dataset("x", data=X, **layout))
    generator = np.random.default_rng(1)
    for size in (0, 1, 5, 5, 30, 500, 5, 2000):
        rows = generator.integers(-len(X), len(X), size)
        np.testing.assert_array_equal(table.take(rows), X[rows])


def test_an_epoch_of_a_shuffled_subset_reads_each_block_once(file, monkeypatch):
    table = as_table(file.create_dataset("x", data=X, chunks=(10, 8)))
    members = np.random.default_rng(2).permutation(len(X))[:900]
    encoding = Encoding.fit(as_table(X))  # Fitting to the file would leave blocks in its cache.
    rows = Rows(table, encoding, dtype=torch.float64, device="cpu").subset(members)
    reads, read = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda d, at: reads.append(at) or read(d, at))
    order = rows.order(3)
    epoch = torch.cat([rows.take(batch) for batch in np.array_split(order, 57)])
    assert sorted(order.tolist()) == list(range(900))
    assert len(reads) == len(set(members // 10))
    np.testing.assert_array_equal(epoch, X[members[order]])
    assert np.ptp(members[order[:16]]) > 300


def test_strings_are_categories(file):
    dataset = file.create_dataset("x", data=[["é", "b"], ["c", "b"]], dtype=h5py.string_dtype())
    assert Encoding.fit(as_table(dataset)).unit_names == ["x0=c", "x0=é", "x1=b"]
    assert as_table(dataset).take([1, 0]).tolist() == [["c", "b"], ["é", "b"]]
