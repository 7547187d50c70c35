import itertools

from kerasrec.core.spreadsheets import as_text_cell, guarded, unguarded


def test_every_short_text_is_guarded_and_comes_back():
    for length in range(6):
        for text in map("".join, itertools.product("'=-;\t\n(5", repeat=length)):
            cell = guarded(text)
            assert unguarded(cell) == text
            assert as_text_cell(cell) == cell


def test_a_formula_ends_with_its_cell_so_a_long_text_is_read_once():
    assert guarded("a;-b;-SUM(c)") == "a;-b;'-SUM(c)"
    long = "a" + ";'-" * 100_000
    assert unguarded(guarded(long)) == long
