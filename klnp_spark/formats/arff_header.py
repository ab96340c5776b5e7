"""An ARFF file's attributes, and which of them Mulan's XML or MEKA's -C names as labels."""

import re
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple
from xml.etree import ElementTree

from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.formats.cells import SPACES, decode
from klnp_spark.formats.columns import check_distinct, excerpt, listing
from klnp_spark.formats.csv_header import BOM
from klnp_spark.formats.files import File, reading
from klnp_spark.formats.lines import chunks, without

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_CELL = re.compile(rf"(?:{QUOTED}|[^,%])*")
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|(numeric|real|integer)\b|string|date)",
    re.IGNORECASE,
)


class Attribute(NamedTuple):
    name: str
    numeric: bool
    values: tuple[str, ...]  # a nominal attribute's; a sparse row leaves out the first


class ArffHeader(NamedTuple):
    attributes: tuple[Attribute, ...]
    labels: tuple[str, ...]  # none if nothing says which attributes they are


def split_cells(line: str) -> list[str]:
    """The line up to any comment, split at the commas outside quotes."""
    cells, at = [], 0
    while cell := _CELL.match(line, at):
        cells.append(cell[0].strip())
        if line[cell.end() : (at := cell.end() + 1)] != ",":
            break
    return cells


def unquote(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch(QUOTED, text) else text


def read_header(stream: BinaryIO, file: File) -> ArffHeader:
    relation, attributes = "", []
    for raw in (line for _, _, lines in chunks(stream) for line in without(lines, "%")):
        line = decode(raw.as_py(), str(file)).strip(SPACES + BOM)
        if line.lower().startswith("@data"):
            break
        if line.lower().startswith("@relation"):
            relation = line
        elif found := _ATTRIBUTE.match(line):
            values = () if found[2] is None else tuple(map(unquote, split_cells(found[2])))
            attributes.append(Attribute(unquote(found[1]), bool(found[3]), values))
        else:
            raise InputError(
                f"{file}: the line {excerpt(line)} is above @data, but is no numeric, nominal, "
                "string or date @attribute. Correct it, or quote a name that has spaces."
            )
    names = [attribute.name for attribute in attributes]
    if not names:
        raise InputError(f"{file}: there is no @attribute. Declare each column above @data.")
    check_distinct(names, str(file))
    labels = _mulan_labels(file, names) or _meka_labels(relation, names, file)
    return ArffHeader(tuple(attributes), tuple(labels))


def _mulan_labels(file: File, names: list[str]) -> list[str]:
    """One XML file serves a data set's splits: scene.xml goes with scene-train.arff."""
    beside = sorted(file.siblings(".xml"), key=lambda xml: -len(_stem(xml)))
    for xml in beside:
        if _stem(file).startswith(_stem(xml)) and (labels := _listed(xml, strict=True)):
            if absent := sorted(set(labels) - set(names)):
                raise InputError(
                    f"{xml}: the label {absent[0]!r} is no attribute of {file}."
                    f"{did_you_mean(absent[0], names)} Spell it the same way in both."
                )
            return labels
    lists = {tuple(_listed(xml, strict=False)): str(xml) for xml in beside}
    fitting = [labels for labels in lists if labels and set(labels) <= set(names)]
    if len(fitting) > 1:
        raise InputError(
            f"{file}: any of {listing([lists[labels] for labels in fitting])} could list its "
            "labels. Give the right one the name of the ARFF file."
        )
    return list(fitting[0]) if fitting else []


def _listed(xml: File, strict: bool) -> list[str]:
    with reading(xml), xml.open() as stream:
        try:
            root = ElementTree.fromstring(stream.read().lstrip())
        except ElementTree.ParseError as error:
            if not strict:
                return []
            raise InputError(f"{xml}: this is not XML ({error}). Correct it.") from None
    names = (label.get("name") for label in root.iterfind(".//{*}label"))
    return list(dict.fromkeys(filter(None, names)))


def _meka_labels(relation: str, names: list[str], file: File) -> list[str]:
    """`-C 6` in the relation's name means the first six attributes, and `-C -6` the last."""
    found = re.search(r":(?:(?!weka\.filters).)*?(?<![^\s:])-C\s+(-?\d+)", relation)
    if not found or not (count := int(found[1])):
        return []
    # Weka keeps the old name when a filter moves attributes, and the -C in it is then wrong.
    if abs(count) > len(names) or re.search(r"\.attribute\.Re(move|order)-", relation):
        raise InputError(
            f"{file}: the '-C {count}' in @relation may be out of date, since attributes have "
            "been removed or moved. List the labels in a Mulan XML file beside it, or give "
            "@relation only a name and the right -C."
        )
    return names[:count] if count > 0 else names[count:]


def _stem(file: File) -> str:
    return PurePosixPath(str(file)).stem.casefold()
