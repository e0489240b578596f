import pytest

from ensprompt_chains import InputError

HEADER = "item,price\n"
ROWS = 'fig,$0.10\nplum,$0.20\npiano,"$1,200.00"\n'


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS + "Total,1200.30", "5 looks like a row of totals"),
        (ROWS + '\nGrand total:,"$1,200.30"', "6 looks like a row of totals"),
        (ROWS + ",1200.3", "5 looks like a row of totals"),
        (",USD\n" + ROWS, "2 looks like a row of units"),
        ("(name),[USD]\n" + ROWS, "2 looks like a row of units"),
    ],
)
def test_a_row_of_totals_or_units_is_refused(read, rows, message):
    with pytest.raises(InputError, match=message):
        read("a.csv", HEADER + rows)


@pytest.mark.parametrize(
    "rows",
    [
        ROWS + "Total,4.99",
        ROWS + "violin,1200.30",
        "pear,unknown\n" + ROWS,
        "a,0\nb,1\nc,0\nTotal,1",
        "Name,Name\nDate,Datum\nPrice,Preis\nTotal,Summe",
    ],
)
def test_an_example_that_resembles_one_is_kept(read, rows):
    assert len(read("a.csv", HEADER + rows)) == 4
