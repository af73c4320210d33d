"""The widths that are counted in bits, against Python's own CSV reader."""

import csv

import numpy as np
import pytest

from rbmkit.io.table.widths import measure

CELLS = ["a", "12", "", '"x"', '"p,q r"', '"say ""so"""', '""']
ODD_CELLS = ['5" nail', '"open', '"two\nlines"', '"late" ']


@pytest.mark.parametrize("delimiter", [",", "\t", " "])
@pytest.mark.parametrize("has_odd_cells", [False, True])
def test_a_width_is_right_unless_its_line_is_called_odd(delimiter, has_odd_cells):
    generator = np.random.default_rng(0)
    choices = [cell for cell in CELLS + ODD_CELLS * has_odd_cells if cell or delimiter != " "]
    for _ in range(200):
        rows = [generator.choice(choices, generator.integers(2, 9)) for _ in range(6)]
        text = "".join(delimiter.join(row) + "\n" for row in rows)
        ends, widths, is_odd, initials = measure(b"\n" + text.encode(), 1, len(text) + 1, delimiter)
        lines = text.splitlines(keepends=True)
        assert list(ends) == list(np.cumsum([len(line) for line in lines]))
        assert bytes(initials).decode() == "".join(line[0] for line in lines)
        assert has_odd_cells or not is_odd.any()
        for line, width, odd in zip(lines, widths, is_odd, strict=True):
            text = line.strip(" \n") if delimiter == " " else line
            cells = csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True)
            assert odd or width == len(next(cells))


def test_a_stray_quote_upsets_only_its_own_line():
    text = b'1,5" nail\n' + b'2,"a,b"\n' * 30
    _, widths, is_odd, _ = measure(text, 0, len(text), ",")
    assert list(is_odd) == [True] + [False] * 30
    assert set(widths[1:]) == {2}
