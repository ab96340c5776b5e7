import pickle

import pyarrow as pa
import pytest

from klnp_spark.errors import InputError
from klnp_spark.formats.feature_csv import csv_layout
from klnp_spark.formats.features import feature_columns, read_features

CLEAN = "id,p,q\n007,0.5,-2\nNA,1.25,300\n"


def read(text, split=1000):
    """As the Spark job does it: the layout travels, and the lines come in pieces."""
    data = text.encode() if isinstance(text, str) else text
    sample, layout = pickle.loads(pickle.dumps(csv_layout(data, "f.csv", True)))
    lines = pa.array(data.splitlines(), pa.binary())
    table = pa.concat_tables(
        layout.parse(lines[start : start + split], "f.csv") for start in range(0, len(lines), split)
    )
    ids, views = read_features(table, feature_columns(layout.schema, "f.csv"), "f.csv")
    assert sample.equals(table.slice(0, 200))
    return ids.to_pylist(), {name: matrix.tolist() for name, matrix in views.items()}


@pytest.mark.parametrize("split", [1, 1000])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",,\n", "\n,,\n", "\n \n")),
        "\ufeff" + CLEAN,
        "\ufeffMy features\n\n" + CLEAN.upper(),
        "sep=;\nid;p;q\n007;0,5;-2\n;;;\nNA;1,25;3E2\n",
        ",id,p,q\n0,007,0.5,-2\n1,NA,1.25,300\n",
        'p, "id", q\n0.5, "007", −2\n1.25, "NA", +300\n',
        "id,p,note,label,q,blank\n007,0.5,x,1,-2,\nNA,1.25,y,maybe,300,\n",
    ],
)
def test_ways_to_save_one_table(text, split):
    assert read(text, split) == (["007", "NA"], {"features": [[0.5, -2], [1.25, 300]]})


@pytest.mark.parametrize("cell", ["[0.5, 2]", "[0.5,2]", "0.5 2", "[ 0.5  2. ]", "(0.5, 2)"])
def test_vectors_in_cells(cell):
    text = f'id,x,year\na,"{cell}",1999\nb,"[1, 2]",2001?\n'
    assert read(text) == (["a", "b"], {"x": [[0.5, 2], [1, 2]]})


@pytest.mark.parametrize("separator", ",;")
def test_a_column_of_signed_zeros_and_ones_is_a_feature(separator):
    text = "id,p,q\na,-0.0,0.5\nb,1.0,2\n".replace(",", separator)
    assert read(text)[1] == {"features": [[0, 0.5], [1, 2]]}


def test_ids_stay_text():
    ids = ["007", "7", "NA", "1e3", "é", "a b", "id", "total"]
    assert read("id,p\n" + "".join(f"{shot},1\n" for shot in ids))[0] == ids


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "c,oops,1\n", "column 'p', id 'c' has 'oops'"),
        (CLEAN + "c,,1\n", "id 'c' has a missing.*column 'p'"),
        (CLEAN + "c,nan,1\n", "id 'c' has NaN"),
        (CLEAN + "c,1\n", "'c,1' has 2 of the header's 3 cells"),
        (CLEAN + "c,0,5,1\n", "'c,0,5,1'.*decimal commas"),
        (CLEAN + ",1,1\n", "after id 'NA' has no id"),
        (CLEAN + 'c,"1\n2",1\n', "line break inside quotes"),
        (CLEAN + 'c,1,"1', "not closed"),
        ("id,p,\na,1,2\n", "does not name"),
        ("id,p,p\na,1,2\n", "2 columns are named 'p'"),
        ("id,p,q\na,12%,1\nb,5%,1\n", "'12%', which is not a plain number"),
        ("id;p\na;1,234\nb;12\n", "'1,234' is ambiguous"),
        ("id;p\na;0,5\nb;0,25\nc;1.234\n", "id 'c' has '1.234'.*decimal comma"),
        ('id,p\na,"0,5"\n', "id 'a' has '0,5'.*decimal point"),
        ("id;x\na;[0,5, 1,5]\n", "commas are ambiguous"),
        ("id,x\na,[1 2]\nb,[1 ... 2]\n", "id 'b' has '...', where NumPy left numbers out"),
        (CLEAN + "Total,1.75,298\n", "the last row, 'Total', holds totals"),
        ("id;p\na;0,5\nb;2\nSumme:;2,5\n", "holds totals"),
        ("id,x\na,[1 2]\nb,[1 2\n", "id 'b'.*unpaired brackets"),
        ("id,x\na,[1 2]\nb,[]\n", "id 'b' has an empty vector"),
        ("id,x\na,[1 2]\nb,\nc,[1 2]\n", "id 'b' has no vector"),
        ("a,1,2\nid,p,q\nz,1,2\n", "line 1.*above the header"),
        ("a,1,2\n", "no header that names"),
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ((CLEAN + "café,1,2\n").encode("latin-1"), "not UTF-8 after 'caf'"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(InputError, match=f"^f.csv: .*{message}"):
        read(text)


def test_a_head_may_stop_inside_a_character_and_later_lines_are_still_checked():
    sample, layout = csv_layout((CLEAN + "é").encode()[:-1], "f.csv", False)
    assert sample["id"].to_pylist() == ["007", "NA"]
    for line, message in [(b"z,1,x", "id 'z' has 'x'"), (b"\xe9,1,2", "UTF-8")]:
        with pytest.raises(InputError, match=message):
            layout.parse(pa.array([b"y,1,2", line]), "f.csv")


def test_a_header_alone_and_no_lines():
    sample, layout = csv_layout(b"id,p", "f.csv", True)
    assert layout.schema == pa.schema({"id": pa.string(), "p": pa.float64()})
    assert sample.num_rows == layout.parse(pa.array([], pa.binary()), "f.csv").num_rows == 0


def test_the_longest_vector():
    assert read(f"id,x\n \na,{' '.join(['0.125'] * 65_536)}\n")[1] == {"x": [[0.125] * 65_536]}
