"""Which video each of a user's lists of shots is for."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.footage.files import Names, has_media_name, is_clash
from klnp_spark.formats.shot_lists import Listed
from klnp_spark.store.catalogue import File


def match_lists(lists: Sequence[Listed], files: dict[str, File]) -> dict[str, str]:
    """Each listed file's shots, by its source."""
    if not lists:
        return {}
    names, by_stem, matched = Names(files), defaultdict(list), dict[str, str]()
    for file in files.values():
        if has_media_name(file.source) and not is_clash(file):
            by_stem[posixpath.splitext(posixpath.basename(file.source))[0]].append(file)
    for given_in, name, is_stem, shots in lists:
        if not is_stem:
            found = list(filter(None, [names.find(name, given_in)]))
        elif len(lists) == len(by_stem) == 1 and not given_in.lower().endswith("-scenes.csv"):
            (found,) = by_stem.values()
        else:
            found, folder = by_stem.get(name, []), posixpath.dirname(given_in)
            found = [file for file in found if posixpath.dirname(file.path) == folder] or found
        if len(found) != 1:
            remedy = "Correct the name."
            if is_stem:
                remedy = "Save it beside its video as VIDEO-Scenes.csv, or add a 'source' column."
            raise InputError(
                f"{given_in} lists the shots of {name!r}, and {len(found) or 'no'} videos have "
                f"that name.{did_you_mean(name, list(files)[:5000])} {remedy}"
            )
        if matched.setdefault(found[0].source, shots) != shots:
            raise InputError(f"{given_in}: the shots of {name!r} are listed twice. Keep one list.")
    return matched
