from pathlib import Path

from speecheval.bench.table import bench_table
from tests.support.graphs import bench_json, save_vocoder


def test_report_tells_rows_apart_by_the_settings_that_differ(cli):
    overrides = ["model.path=vocoder.onnx", "dims.frames=20", "iterations=3"]
    save_vocoder()
    first = bench_json(cli, *overrides)
    bench_json(cli, *overrides, "runtime.arena=false")
    table = bench_table(Path("outputs"))
    assert [(row["model"], row["arena"]) for row in table] == [
        ("vocoder.onnx", "true"),
        ("vocoder.onnx", "false"),
    ]
    assert table[0]["p50 ms"] == float(f"{first['p50_ms']:.3g}")
    assert not {"spinning", "RTF", "speed-up"} & table[0].keys()
    assert cli("report").status == 0
    assert Path("outputs/report/bench.md").read_text().count("vocoder.onnx") == 2

    save_vocoder(gain=2)
    bench_json(cli, *overrides)
    assert len({row["model"] for row in bench_table(Path("outputs"))}) == 2

    Path(first["folder"], "bench.json").write_text("{")
    done = cli("report")
    assert (done.status, "bench.json is missing or damaged" in done.err) == (0, True)
