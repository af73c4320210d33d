"""The quick path for large tables against the careful one."""

import numpy as np
import pandas as pd
import pytest

from rbmkit.io import Expected
from rbmkit.io.table import delimited
from tests.io.helpers import source_of

GENERATOR = np.random.default_rng(0)
ROWS = [
    f"{i:04},{GENERATOR.integers(2)},{GENERATOR.normal():.4f},{'ab'[i % 2]},{i * i % 99}"
    for i in range(150)
]
TABLE = "\n".join(["id,bit,real,kind,count", *ROWS, ""])
REGULAR = {
    "commas": TABLE,
    "title": "A title\n\n" + TABLE,
    "no header": TABLE.partition("\n")[2],
    "spaces": TABLE.replace(",", "  "),
    "decimal commas": TABLE.replace(",", ";").replace(".", ","),
    "late gaps": TABLE + "0150,?,NA,NA,\n",
    "quoted": TABLE.replace(",a,", ',"a,c",'),
    "all digits": "".join(f"{GENERATOR.normal() / 1e5:.25f},1\n" for _ in range(150)),
}
LAST_LINES = [
    "0150,1,0.5,a", "0150,1,0.5,a,1,2", "0150,1,0.5,a,1,", "0150,1,oops,a,1", "0150,1,inf,a,1",
    "0150,1,True,a,1", ",,,,", "Total,70,1.5,,700", "Source: us,,,,", '0150,1,0.5,"a\nb",1',
    '0150,1,0.5,"a,1', '0150,1,0.5,"a,b"', "\n0150,1,inf,a,1", "id,bit,real,kind,count",
    '0150,1,0.5,"a"b,1', '0150,1,0.5,"a,1\n0151,1,0.5,b",1', "0150,1,0.5\x00,a,1",
]  # fmt: skip
IRREGULAR = [TABLE + line for line in LAST_LINES] + [
    TABLE.replace(",", " ") + "0150 1 0.5 a",
    "a;b\n" + "1;2\n" * 150 + "1.234;2\n",
]


def outcome(folder, content, **options):
    try:
        source = source_of(folder, content, **options)
    except ValueError as error:
        return pd.DataFrame(), pd.DataFrame(), str(error)
    return source.data, source.cells, source.notes


def assert_same(quick, careful):
    assert quick[2] == careful[2]
    pd.testing.assert_frame_equal(quick[0], careful[0], check_exact=True)
    pd.testing.assert_frame_equal(quick[1], careful[1])


@pytest.mark.parametrize("text", [*REGULAR.values(), *IRREGULAR], ids=lambda text: repr(text[-20:]))
def test_both_paths_agree(tmp_path, monkeypatch, text):
    careful = outcome(tmp_path, text)
    monkeypatch.setattr(delimited, "FAST_FROM_CHARACTERS", 0)
    assert_same(outcome(tmp_path, text), careful)


@pytest.mark.parametrize(
    "options",
    [{"text": ["real"]}, {"missing": [7]}, {"expected": Expected(1, ["real"], {"real": ["x"]})}],
)
def test_both_paths_agree_under_options(tmp_path, monkeypatch, options):
    careful = outcome(tmp_path, TABLE, **options)
    monkeypatch.setattr(delimited, "FAST_FROM_CHARACTERS", 0)
    assert_same(outcome(tmp_path, TABLE, **options), careful)


@pytest.mark.parametrize("name", REGULAR)
def test_regular_tables_take_the_quick_path(tmp_path, monkeypatch, name):
    monkeypatch.setattr(delimited, "FAST_FROM_CHARACTERS", 0)
    monkeypatch.setattr(delimited, "cache", lambda every_cell_as_text: None)
    assert len(source_of(tmp_path, REGULAR[name]).data) >= 150
