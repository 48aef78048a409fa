import csv
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speecheval.errors import RequestError
from speecheval.io.csv_text import cell
from speecheval.results.csv_file import ResultsCsv
from speecheval.results.schema import COLUMNS
from tests.support.cli import ROOT, read_rows
from tests.support.runs import STORE, save_run

CSV = ResultsCsv(Path("results.csv"), COLUMNS)
ERROR = 'a "quoted",\r\nmessage ' * 20
WRITER = f"""
import sys
from pathlib import Path
from speecheval.results.schema import COLUMNS
from speecheval.results.csv_file import ResultsCsv
print(flush=True)
sys.stdin.read()
for number in range(int(sys.argv[2])):
    name = f"{{sys.argv[1]}}-{{number}}"
    row = {{"run_id": name, "error": {ERROR!r}, "wer": 0.5}}
    ResultsCsv(Path("results.csv"), COLUMNS).add([row])
    print(name, flush=True)
"""


def writers(names, rows):
    """Start processes that add rows, and let them all go at the same moment."""
    started = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER, name, str(rows)],
            stdin=subprocess.PIPE,
            text=True,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
        )
        for name in names
    ]
    for writer in started:
        writer.stdout.readline()
    for writer in started:
        writer.stdin.close()
    return started


def whole_rows():
    rows = read_rows(CSV.path)
    assert all((row["error"], row["wer"], row[COLUMNS[-1]]) == (ERROR, "0.5", "") for row in rows)
    return [row["run_id"] for row in rows]


def test_eight_writers_at_once_lose_no_row():
    for writer in writers("abcdefgh", 10):
        with writer:
            assert writer.wait() == 0
    assert sorted(whole_rows()) == [f"{name}-{n}" for name in "abcdefgh" for n in range(10)]


def test_writers_killed_at_random_moments_lose_no_row_and_leave_no_lock():
    moments, confirmed = random.Random(0), set()
    for writer in writers("abcdefgh", 10**6):
        with writer:
            time.sleep(moments.uniform(0.01, 0.1))
            writer.send_signal(signal.SIGKILL)
            confirmed |= set(writer.stdout.read().split())
    CSV.add([{"run_id": "last", "error": ERROR, "wer": 0.5}])
    assert confirmed
    assert confirmed | {"last"} <= set(whole_rows())


def test_a_new_file_starts_with_the_main_results():
    CSV.add([{"run_id": "r1"}])
    start = "label,model,test_set,runtime,precision,wer,wer_low,wer_high,rtfx,"
    assert CSV.path.read_text().startswith(start)


@pytest.mark.parametrize("schema", [1, 2])
def test_a_released_file_keeps_its_order_and_its_cells(schema):
    released = ROOT / f"tests/released/schema-{schema}/results.csv"
    CSV.path.write_bytes(released.read_bytes())
    CSV.add([{"run_id": "new", "wer": 0.25}])
    *kept, new = read_rows(CSV.path)
    for before, after in zip(read_rows(released), kept, strict=True):
        assert list(after.items())[: len(before)] == list(before.items())
    assert (new["run_id"], new["wer"]) == ("new", "0.25")


def test_results_csv_is_not_taken_for_bench_csv():
    CSV.add([{"run_id": "r1"}])
    with pytest.raises(RequestError, match="has rows with a run_id"):
        ResultsCsv(CSV.path, [*COLUMNS, "bench_id"], "bench_id").check()


def test_a_file_of_an_earlier_release_gains_columns_and_keeps_its_rows():
    CSV.path.write_bytes(
        b"\xef\xbb\xbfschema_version,run_id,started_at,wer,my notes\r\n"
        b'1,r1,then,0.10,"keep, \'this"\r\n\r\n1,r2,then'
    )
    assert CSV.add([{"run_id": "r3", "wer": 0.25, "rtf": 0.5}, {"run_id": "r1"}]) == 1
    rows = read_rows(CSV.path)
    assert set(rows[0]) == {*COLUMNS, "my notes"}
    assert [(row["run_id"], row["wer"], row["my notes"], row["rtf"]) for row in rows] == [
        ("r1", "0.10", "keep, 'this", ""),
        ("r2", "", "", ""),
        ("r3", "0.25", "", "0.5"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"name,score\nx,1\n", "not speecheval's"),
        (b"run_id,model,wer\nx,y,1\n", "not speecheval's"),
        (b"PK\x03\x04\xff\xfe", "not UTF-8.*speecheval report"),
    ],
)
def test_someone_elses_file_is_refused_and_left_as_it_is(content, message):
    CSV.path.write_bytes(content)
    for attempt in (CSV.check, lambda: CSV.add([{"run_id": "r"}])):
        with pytest.raises(RequestError, match=message):
            attempt()
    assert CSV.path.read_bytes() == content


def test_the_header_is_checked_before_the_model_is_looked_for(cli):
    Path("mine.csv").write_text("a,b\n")
    cli("model=hf", "model.path=nowhere/", "output.csv=mine.csv").refused("mine.csv:1")


def test_a_link_to_a_shared_file_stays_a_link_with_its_permissions():
    Path("team.csv").touch()
    Path("team.csv").chmod(0o664)
    CSV.path.symlink_to("team.csv")
    CSV.add([{"run_id": "r1"}])
    assert CSV.path.is_symlink()
    assert len(read_rows("team.csv")) == 1
    assert Path("team.csv").stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize(
    ("value", "spelt"),
    [
        ("=1+1", "'=1+1"),
        ("+a", "'+a"),
        ("-a", "'-a"),
        ("@a", "'@a"),
        (" =1", "' =1"),
        ("\t=1", "'\t=1"),
        ("a=1", "a=1"),
        (-0.5, "-0.5"),
        (0, "0"),
        (None, ""),
        (False, "false"),
        (0.1 + 0.2, "0.3"),
        (123456789012.0, "123456789012.0"),
    ],
)
def test_text_stays_text_and_numbers_stay_numbers(value, spelt):
    assert cell(value) == spelt


@settings(max_examples=20)
@given(text=st.text())
def test_any_text_survives_later_rows(text):
    CSV.path.unlink(missing_ok=True)
    CSV.add([{"run_id": "r1", "error": text}])
    CSV.add([{"run_id": "r2"}])
    assert read_rows(CSV.path)[0]["error"] == cell(text)


@pytest.mark.parametrize("change", ["", "added", "wer", "run_id", "wider", "titled"])
@pytest.mark.parametrize(
    ("separator", "point"), [(",", "."), (",", ","), (";", ","), (";", "."), ("\t", ",")]
)
def test_a_file_that_a_spreadsheet_saved_blocks_nothing_and_is_not_lost(separator, point, change):
    first = save_run(["one two"], ["one three"])
    row = {k: v.replace(".", point) for k, v in read_rows(STORE.csv)[0].items() if k != change}
    if change == "added":
        row["notes"] = "mine"
    lines = [list(row), list(row.values())]
    if change == "wider":
        lines[1].append("x")
    if change == "titled":
        lines.insert(0, ["Results"])
    with STORE.csv.open("w", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows(lines)
    saved = STORE.csv.read_bytes()
    STORE.check()
    second, rows = save_run(), read_rows(STORE.csv)
    assert [(r["run_id"], r["wer"]) for r in rows] == [(first.id, "0.5"), (second.id, "0.0")]
    if (separator, point) == (",", ".") and change in ("", "added", "wer"):
        assert rows[0].items() >= row.items()
    else:
        assert Path("outputs/results.saved-1.csv").read_bytes() == saved
