import json
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from klnp_spark.errors import ArchiveError
from klnp_spark.labels import LabelTable
from klnp_spark.store import lock, messages
from klnp_spark.store.files import LocalLocation
from klnp_spark.store.label_log import LabelLog
from klnp_spark.store.manifest import Manifest, read_manifest
from klnp_spark.store.writer import writing


@pytest.fixture
def root(tmp_path):
    return LocalLocation(tmp_path / "archive")


@given(
    arrays.arrays(
        st.sampled_from([np.float32, np.uint64, np.bool_]),
        st.tuples(st.integers(0, 40), st.integers(1, 5)),
    ),
    st.randoms(),
)
def test_messages_survive_being_cut_up_and_reordered(matrix, random):
    rows = {
        "matrix": matrix,
        "id": pa.array([f"é{row}" for row in range(len(matrix))], pa.string()),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(messages, "PART_BYTES", 64)
        records = [messages.Record(0, 0, "", 0, *part) for part in enumerate(messages.pack(rows))]
    random.shuffle(records)
    back = messages.unpack(records)
    np.testing.assert_array_equal(back["matrix"], matrix, strict=True)
    assert back["id"].equals(rows["id"])


def test_a_torn_manifest_leaves_the_old_state(root):
    with writing(root) as writer:
        writer.publish(Manifest(summary={"run": 1}))
    (root.path / "manifests" / "00000002.json").write_text('{"format": 1, "sett')
    assert read_manifest(root).summary == {"run": 1}
    with writing(root) as writer:
        writer.publish(Manifest(summary={"run": 2}))
    assert read_manifest(root).summary == {"run": 2}
    (root.path / "manifests" / "00000003.json").write_text("")
    with pytest.raises(ArchiveError, match="damaged"):
        read_manifest(root)


def test_a_later_format_is_refused(root):
    (root / "manifests" / "00000001.json").write(json.dumps({"format": 99}).encode())
    with pytest.raises(ArchiveError, match=r"format 99.*Upgrade"):
        read_manifest(root)


def test_the_log_skips_a_torn_entry_and_reports_a_lost_one(root):
    def labels(value):
        return LabelTable.from_long(pa.table({"id": ["a"], "concept": ["c"], "label": [value]}), "")

    log = LabelLog(root)
    for value in 1, 0:
        last = log.append(labels(value), log.entries())
    (root / "labels" / "00000003-torn.parquet").write(b"PAR1")
    assert log.read(log.entries()) == labels(0)
    for suffix in ".parquet", ".done":
        (root / "labels" / f"{last}{suffix}").delete()
    with pytest.raises(ArchiveError, match="label log is damaged"):
        log.read(log.entries(published=[last]))


def test_a_second_writer_is_refused_until_the_first_dies(root):
    hold = (
        "import sys, pathlib; from klnp_spark.store import files, writer\n"
        "with writer.writing(files.LocalLocation(pathlib.Path(sys.argv[1]))):\n"
        "    print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, str(root)], **pipes) as first:
        first.stdout.readline()
        with pytest.raises(ArchiveError, match="Another run is writing"), writing(root):
            pass
        first.kill()
    with writing(root) as writer:
        assert writer.publish(Manifest()).version == 1


def test_a_lease_refuses_while_it_is_renewed_and_then_lapses(root, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.0)
    with lock._lease(root) as confirm:
        with pytest.raises(ArchiveError, match="Another run is writing"), lock._lease(root):
            pass
        confirm()
    (root / lock.LOCK_NAME / "dead").write(b"")
    start = time.monotonic()
    with lock._lease(root) as confirm:
        assert time.monotonic() - start > 0.9
        (root / lock.LOCK_NAME).delete()  # as a later writer would, had this one stalled
        with pytest.raises(ArchiveError, match="another took over"):
            confirm()
