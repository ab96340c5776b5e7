"""The measures of runs and archives, against pytrec_eval and sums done on paper."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import pytrec_eval
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

from klnp_spark.cli import measures
from klnp_spark.errors import InputError
from klnp_spark.evaluation import evaluate, evaluate_run
from klnp_spark.formats.runs import read_run
from klnp_spark.formats.trec import read_qrels
from klnp_spark.formats.writers import write_table
from klnp_spark.labels import LabelTable
from klnp_spark.tables import Column

TOPICS = st.sampled_from(["1", "10", "2"])
SHOTS = st.sampled_from(["007", "7", "NA", "1e3", "é", "z", "Z", "a", "ab", "a%20b"])
# Some differ only as float64, and the last two are both infinite as float32.
SCORES = st.sampled_from([0.0, -0.0, 1.0, 1 + 1e-9, 1 + 2e-7, -1.0, -2.5, 1e-60, 1e39, 1e40])


def nested(values):
    return st.dictionaries(TOPICS, st.dictionaries(SHOTS, values, min_size=1), min_size=1)


def truth_of(qrels):
    text = "".join(f"{t} 0 {s} {grade}\n" for t in qrels for s, grade in qrels[t].items())
    rows = read_qrels(io.BytesIO(text.encode()), "qrels")
    return LabelTable.from_long(rows, "qrels"), rows.filter(pc.is_null(rows["label"]))


def of_run(run, qrels, cutoff=None, denominator="relevant", judged_only=False, **options):
    if isinstance(run, dict):
        run = "".join(f"{t} Q0 {s} 1 {x!r} r\n" for t in run for s, x in run[t].items()).encode()
    table, (truth, pooled) = read_run([("run", io.BytesIO(run))], "run"), truth_of(qrels)
    return evaluate_run(
        table, "run", truth, "qrels", cutoff, denominator, judged_only, pooled=pooled, **options
    )


def in_order(shots):
    return {shot: -float(rank) for rank, shot in enumerate(shots)}


@settings(max_examples=80)
@given(nested(SCORES), nested(st.sampled_from([1, 0, 2, -1])), st.booleans())
def test_runs_agree_with_pytrec_eval(run, qrels, judged_only):
    assume(any(max(qrels[topic].values()) > 0 for topic in run.keys() & qrels.keys()))
    asked = {"map", "infAP", "map_cut.3", "P.2,20"}
    oracle = pytrec_eval.RelevanceEvaluator(qrels, asked, judged_docs_only_flag=judged_only)
    expected = oracle.evaluate(run)
    whole = of_run(run, qrels, judged_only=judged_only, depths=[2, 20])
    ours = {
        "map": whole.ap,
        "infAP": whole.inferred_ap,
        "P_2": whole.precision[2],
        "P_20": whole.precision[20],
        "map_cut_3": of_run(run, qrels, 3, judged_only=judged_only).ap,
    }
    for name, values in ours.items():
        assert values == pytest.approx({topic: expected[topic][name] for topic in expected}), name


@pytest.mark.parametrize("name", ["s.parquet", "s.csv", "s.tsv"])
def test_an_archive_in_blocks_equals_its_scores_table_and_pytrec_eval(tmp_path, name):
    random, ids = np.random.default_rng(1), pa.array([f"{at:03}" for at in range(300)])
    score = random.integers(-9, 9, (2, 300)).astype(np.float32) / 7
    labelled, grades = random.random((2, 300)) < 0.2, random.choice([1, 0, -1, 9], (2, 300))
    qrels, held_out, run, columns = {}, {}, {}, []
    for at, concept in enumerate("ab"):
        listed = np.flatnonzero(grades[at] != 9)
        qrels[concept] = {f"{s:03}": int(grades[at, s]) for s in listed}
        held_out[concept] = {s: g for s, g in qrels[concept].items() if not labelled[at, int(s)]}
        run[concept] = {f"{s:03}": float(score[at, s]) for s in np.flatnonzero(~labelled[at])}
        for part in (slice(0, 7), slice(7, 180), slice(180, 300)):
            columns.append(Column(concept, ids[part], score[at, part], labelled[at, part], None))
    truth, pooled = truth_of(qrels)

    def of_archive(*options):
        return evaluate(lambda: iter(columns), truth, "qrels", *options, False, pooled=pooled)

    result = of_archive(None, "relevant")
    for concept, expected in (
        pytrec_eval.RelevanceEvaluator(held_out, {"map", "infAP", "P.10"}).evaluate(run).items()
    ):
        ours = result.ap[concept], result.inferred_ap[concept], result.precision[10][concept]
        assert ours == pytest.approx((expected["map"], expected["infAP"], expected["P_10"]))

    rows = {"id": ids.to_pylist() * 2, "concept": np.repeat(["a", "b"], 300)}
    table = pa.table(rows | {"score": score.ravel(), "labelled": labelled.ravel()})
    write_table(table.take(random.permutation(600)).to_batches(), table.schema, tmp_path / name)
    assert of_run((tmp_path / name).read_bytes(), qrels, 20, "capped") == of_archive(20, "capped")
    assert truth == truth_of(qrels)[0]


def test_the_two_denominators():
    run, qrels = {"c": in_order("abx")}, {"c": dict.fromkeys("abc", 1)}
    capped = of_run(run, qrels, 2, "capped")
    assert (capped.map, capped.missed, capped.map_interval) == (1, 1, None)
    assert capped.inferred_map == pytest.approx(1, abs=1e-5)
    assert of_run(run, qrels, 2, "relevant").map == pytest.approx(2 / 3)


def test_which_concepts_count():
    run = dict.fromkeys(["found", "lost", "empty", "unjudged"], in_order("ab"))
    qrels = {"found": {"a": 1}, "lost": {"x": 1}, "empty": {"a": 0}, "absent": {"a": 1}}
    ours, theirs = of_run(run, qrels, 2000, "capped"), of_run(run, qrels)
    assert (ours.ap, ours.skipped) == ({"found": 1, "lost": 0}, ["absent", "empty"])
    assert (theirs.ap, theirs.skipped) == ({"empty": 0, "found": 1, "lost": 0}, ["absent"])


def test_used_labels_are_neither_hits_nor_misses():
    used = truth_of({"c": {"a": 1, "b": 0, "z": 1}, "other": {"d": 1}})[0]
    qrels = {"c": {"a": 1, "d": 1, "z": 1}}
    result = of_run({"c": in_order("abcd")}, qrels, used=used)
    assert (result.ap, result.relevant, result.missed) == ({"c": 0.5}, {"c": 1}, 0)


def test_a_shot_that_is_both_flagged_and_in_the_used_labels_leaves_once():
    run = b"id,concept,score,labelled\na,c,4,true\np,c,3,true\nq,c,2,false\nb,c,1,false\n"
    qrels = {"c": {"a": 1, "b": 1, "p": -1, "q": -1}}
    result = of_run(run, qrels, used=truth_of({"c": {"a": 1, "p": 0}})[0])
    assert (result.ap, result.relevant, result.pooled) == ({"c": 0.5}, {"c": 1}, 1)


@pytest.mark.parametrize("cutoff", [None, 300])
def test_inferred_ap_estimates_the_ap_of_full_judgements(cutoff):
    random, shots = np.random.default_rng(2), in_order(map(str, range(1000)))
    run, full, sample = {}, {}, {}
    for concept in map(str, range(25)):  # one concept's estimate is too noisy to show a bias
        relevant = random.random(1000) < np.linspace(0.9, 0, 1000)
        grades = np.where(random.random(1000) < 0.4, relevant, -1)
        run[concept], full[concept] = shots, dict(zip(shots, relevant * 1, strict=True))
        sample[concept] = dict(zip(shots, grades, strict=True))
    expected, result = (of_run(run, qrels, cutoff, "capped") for qrels in (full, sample))
    assert result.inferred_map == pytest.approx(expected.map, abs=0.025)
    assert result.map < expected.map / 2


def test_the_interval_is_scipys_and_repeats():
    ranks = np.random.default_rng(3).integers(0, 9, 30)
    run = {f"c{at}": in_order("012345678") for at in range(30)}
    result = of_run(run, {f"c{at}": {str(rank): 1} for at, rank in enumerate(ranks)})
    expected = stats.bootstrap([1 / (ranks + 1)], np.mean, method="percentile", rng=1)
    assert result.map_interval == pytest.approx(tuple(expected.confidence_interval), abs=0.006)
    assert json.loads(json.dumps(result.as_json()))["map_interval"] == list(result.map_interval)


def test_the_report(capsys):
    qrels = {"[b]c": {"a": -1, "b": 1, "x": 1}, "e": {"a": 0}}
    measures.evaluation(of_run(dict.fromkeys(qrels, in_order("ab")), qrels, depths=[2]))
    text = " ".join(capsys.readouterr().out.split())
    assert "[b]c 2 0.2500 0.3750 0.5000" in text and "MAP 0.1250 (whole" in text
    assert "Inferred MAP 0.1875" in text and "nothing to find: e." in text


@pytest.mark.parametrize(
    ("run", "options", "message"),
    [
        (b"c Q0 a 1 2 r\nd Q0 a 1 2 r\nc Q0 a 2 1 r", {}, "'a' is ranked more than once for .*'c'"),
        (b"C Q0 a 1 2 r", {}, "concepts are 'c', and the run's are 'C'"),
        (b"id,concept,score,labeled\na,c,1,TRUE", {}, "no unlabelled positive"),
        (b"c Q0 a 1 2 r", {"depths": [5, 0]}, "at least 1, not 0"),
        (b"c Q0 a 1 2 r", {"cutoff": -1}, "at least 1, not -1"),
        (b"c Q0 a 1 2 r", {"denominator": "all"}, "capped or relevant"),
    ],
)
def test_refusals(run, options, message):
    with pytest.raises(InputError, match=message):
        of_run(run, {"c": {"a": 1}}, **options)
