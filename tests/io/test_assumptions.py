"""Where a file gives too little to be sure, the reader says what it assumed."""

import pytest

from tests.io.helpers import source_of, values, warned


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("red\n" + "blue\ngreen\n" * 9, "line 1 ('red') names the columns"),
        ("Survey\ncolour\n" + "blue\ngreen\n" * 9, "for a title, header=2 (--header-line 2)"),
        ("red\nblue\nred\n", "line 1 ('red') is data"),
        ("2020\n3\n5\n", "line 1 ('2020') is data"),
        ("red,big\nblue,small\nblue,small\n", "line 1 ('red, big') names the columns"),
        ("yes,no\nno,no\nyes,yes\n", "line 1 ('yes, no') is data"),
        ("3,5\n2,25\n4,1\n", "3,5 on line 1 is two numbers"),
    ],
)
def test_a_guess_is_a_warning(tmp_path, content, warning):
    assert warning in warned(source_of(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("mass\n3\n5\n", {}),
        ("colour,size\n" + "blue,big\ngreen,small\n" * 6, {}),
        ("blue,big\ngreen,small\n" * 6, {}),
        ("1,0\n0,1\n1,1\n", {}),
        ("red\nblue\nblue\n", {"header": False}),
        ("colour\nblue\nblue\n", {"header": True}),
    ],
)
def test_what_is_plain_or_was_stated_is_not(tmp_path, content, options):
    assert warned(source_of(tmp_path, content, **options)) == ""


@pytest.mark.parametrize(
    "cell", ["\x1b[32mGentoo\x1b[0m", "<b>Gentoo</b>&nbsp;", "**Gentoo**", '"Gen\ntoo"', "Gen\ttoo"]
)
def test_a_label_that_differs_by_markup_is_pointed_out(tmp_path, cell):
    source = source_of(tmp_path, f"kind,x\n{cell},1.5\nGentoo,4\nGentoo,2\nAdelie,2\n")
    assert "as different categories of column 'kind'" in warned(source)


def test_a_comma_lists_columns_unless_it_is_in_a_name(tmp_path):
    content = 'a,b,"b,c",c\n1,2,3,4\n5,7,9,2\n'
    assert list(values(source_of(tmp_path, content, columns=["b,c", "c,a"]))) == ["b,c", "c", "a"]
