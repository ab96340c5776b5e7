import json
from xml.etree import ElementTree

import pytest

from klnp_spark.cli import measures
from klnp_spark.errors import InputError
from klnp_spark.evaluation import FUSION, Comparison, Evaluation

ODD = r"<b>$\bad{$=1+1"


def result(first, second, **others):
    ap = {ODD: first, "car": second} | others
    return Evaluation(ap, ap, {}, dict.fromkeys(ap, 1), [], 0, 0, 0, 2000, "capped", False)


COMPARISON = Comparison(
    {
        ("klnp", FUSION): result(0.3, 0.6, boat=1.0),
        ("klnp", "colour"): result(0.0, 0.0),
        ("lnp", FUSION): result(0.25, 0.5),
        ("lnp", "colour"): result(0.1, 0.0),
        ("grf", FUSION): result(0.4, 0.2),
    }
)


def test_maps_are_over_the_shared_concepts_and_gains_are_paired():
    data = json.loads(json.dumps(COMPARISON.as_json(), allow_nan=False))
    assert (list(data["views"]), data["skipped"]) == (["colour", FUSION], ["boat"])
    fusion = data["views"][FUSION]
    assert fusion["map"] == pytest.approx({"klnp": 0.45, "lnp": 0.375, "grf": 0.3})
    assert (fusion["best"], fusion["gain"]["grf"]["share"]) == ("klnp", pytest.approx(0.5))
    assert fusion["gain"]["lnp"]["interval"] == pytest.approx([0.2, 0.2])  # 20% on each concept
    assert fusion["gain"]["grf"]["interval"] == pytest.approx([-0.25, 2])
    assert data["views"]["colour"]["gain"] == {"klnp": {"share": None, "interval": None}}


def test_the_tables_mark_the_best_of_each_row(capsys):
    measures.comparison(COMPARISON)
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert lines >= {
        f"{ODD} 0.3000 0.2500 *0.4000",
        "car *0.0000 *0.0000",
        "MAP *0.4500 0.3750 0.3000",
        "colour 0.0000 *0.0500 -",
        "fusion klnp lnp +20.00% +20.0% to +20.0%",
    }


def test_names_are_drawn_as_text(tmp_path):
    COMPARISON.draw(tmp_path / "c.svg")
    texts = {text.strip() for text in ElementTree.parse(tmp_path / "c.svg").getroot().itertext()}
    assert texts >= {ODD, "car", "colour", FUSION, "grf", "0.4500"}


@pytest.mark.parametrize(("name", "magic"), [("c.PNG", b"\x89PNG"), ("c.pdf", b"%PDF")])
def test_the_extension_picks_the_picture(tmp_path, name, magic):
    Comparison({("klnp", "v"): result(0.0, 0.0)}).draw(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(magic)


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="png, svg, pdf"):
        COMPARISON.draw(tmp_path / "c.xlsx")
    with pytest.raises(InputError, match="No concept"):
        Comparison({})
