"""Label Studio: a ranking as tasks with predictions, and the annotations that come back.

A task asks about one shot and one concept, so that yes, no and unknown are each an answer. The
shot's id is under `shot`, because the flat exports put the task's own number under `id`.
"""

from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from klnp_spark.errors import InputError
from klnp_spark.formats.columns import listing, one_chunk
from klnp_spark.formats.label_values import label_codes
from klnp_spark.labels import UNKNOWN

_CONFIG = """<View>
  <Header value="$concept"/>
  {}
  <Choices name="label" toName="media" choice="single" showInline="true">
    <Choice value="yes"/>
    <Choice value="no"/>
    <Choice value="unknown"/>
  </Choices>
</View>
"""


def labelling_config(videos: bool) -> str:
    """The labelling interface of a project that takes these tasks."""
    return _CONFIG.format(f'<{"Video" if videos else "Image"} name="media" value="$media"/>')


def tasks(ranking: pa.Table, media_url: str) -> list[dict[str, Any]]:
    """From `concept`, `score`, `id`, `source`, `start_s` and `end_s`, which is null for a picture.

    `media_url` is where Label Studio finds the sources: each one's path is added to it.
    """
    made = []
    for row in ranking.to_pylist():
        media = media_url + quote(row["source"] or row["id"])
        if row["end_s"]:
            media += f"#t={row['start_s']:.3f},{row['end_s']:.3f}"
        choice = {"from_name": "label", "to_name": "media", "type": "choices"}
        prediction = {
            "model_version": "klnp",
            "score": row["score"],
            "result": [choice | {"value": {"choices": ["yes"]}}],
        }
        data = {"shot": row["id"], "concept": row["concept"], "media": media}
        made.append({"data": data, "predictions": [prediction]})
    return made


def annotation_rows(records: Iterable[dict[str, Any]], source: str) -> Iterator[dict[str, Any]]:
    """Each task of a full export as the rows of a flat one. Other records pass as they are."""
    for record in records:
        if not isinstance(record.get("data"), dict) or not {"annotations", "predictions"} & set(
            record
        ):
            yield record
            continue
        try:
            pair = {key: record["data"][key] for key in ("shot", "concept")} | {"annotation_id": ""}
            answers = [
                choice
                for annotation in record.get("annotations") or ()
                if not annotation.get("was_cancelled")
                for result in annotation["result"]
                if result.get("from_name") == "label"
                for choice in result["value"]["choices"]
            ]
        except KeyError, TypeError, AttributeError:
            raise InputError(
                f"{source}: task {record.get('id', '')} lacks 'shot' or 'concept' in its data, or "
                "has no choices named 'label'. Annotate tasks that klnp exported."
            ) from None
        yield from (pair | {"label": answer} for answer in answers or [None])


def is_annotations(table: pa.Table) -> bool:
    return {"shot", "concept", "annotation_id"} <= set(table.column_names)


def read_annotations(table: pa.Table, source: str) -> tuple[pa.Table, list[str]]:
    """A long table, and a notice of the pairs that got both yes and no, which stay unknown."""
    pairs = pa.table({"id": table["shot"], "concept": table["concept"]})
    answers = table["label"] if "label" in table.column_names else pa.nulls(len(table))
    codes = label_codes(one_chunk(answers), pairs, source)
    given = pairs.append_column("label", [pa.array(codes, mask=codes == UNKNOWN)])
    seen = given.group_by(["id", "concept"], use_threads=False)
    rows = seen.aggregate([("label", "min"), ("label", "max")]).to_pylist()
    conflicts = []
    for row in rows:
        low, high = row.pop("label_min"), row.pop("label_max")
        row["label"] = low if low == high else None
        if low != high:
            conflicts.append(f"{row['id']!r} for {row['concept']!r}")
    notice = f"{source}: these were annotated both yes and no, and stay unknown: "
    return pa.Table.from_pylist(rows), [
        f"{notice}{listing(conflicts, 100, str)}."
    ] if conflicts else []
