"""Streaming runs and load tests in a report's tables, plots and methods."""

import csv

import pytest

from speecheval.report import plots
from speecheval.report.by_set import BySet
from speecheval.report.curves import build_curves
from speecheval.report.findings import findings
from speecheval.report.latex import latex
from speecheval.report.methods import methods
from speecheval.report.study import pareto_front
from speecheval.report.table import build_table
from speecheval.report.table_csv import table_csv
from speecheval.results.caveats import FAILED_REQUESTS, WITHOUT_LOAD
from speecheval.results.selectors import select_runs
from tests.support.runs import study_of
from tests.support.scenario_runs import load_tested, offline, streamed, trial

LIMIT = {"latency_limit_ms": 500.0, "meets_latency": True}


def columns_of(table):
    cells = zip(*([cell.text for cell in row.cells] for row in table.rows), strict=True)
    return dict(zip(table.headings, map(list, cells), strict=True))


def legend_of(figure):
    return [text.get_text() for legend in figure.legends for text in legend.texts]


def curves_of(axes):
    solid = [line for line in axes.lines if line.get_linestyle() == "-"]
    return [line.get_xydata().tolist() for line in solid if line.get_marker() != "None"]


def test_each_setting_is_a_row_whose_name_selects_it_and_offline_is_the_baseline():
    runs = [
        streamed(chunk_s=0.5, rtfx=99),
        streamed(chunk_s=2.0, right_s=0.0),
        load_tested(trial(4.0, 50.0)),
        load_tested(trial(7.0, 50.0), rate_search="converged", **LIMIT),
        load_tested(trial(9.0, 50.0, concurrency=2)),
        offline(),
    ]
    study = study_of(runs, margin=0.5)
    columns = columns_of(build_table(study))
    assert columns["name"] == [
        "offline",
        "streaming, chunk 0.5 s, right 2 s",
        "streaming, chunk 2 s, right 0 s",
        "server, rate 4",
        "server, rate max, limit 500 ms",
        "server, 2 in flight",
    ]
    for entry in study.entries:
        assert select_runs(runs, entry.label) == [entry.run]
    assert columns["delay p50 ms"] == ["", "1,500", "1,500", "", "", ""]
    assert columns["requests/s"] == ["", "", "", "4.00", "max 7.00", "9.00"]
    assert columns["verdict"] == ["baseline", *["within"] * 5]
    assert not {"speed-up", "p50 ms"} & columns.keys()
    assert study.groups[0].fastest is None
    assert findings(study)[0].endswith("at a margin of 50 points: runs 2 to 6 are within.")


def test_a_scenarios_columns_appear_only_with_its_runs():
    def shown(*runs):
        study = study_of(runs)
        headings = {*build_table(study).headings, *table_csv(study).splitlines()[0].split(",")}
        names = "delay p50 ms", "emission_delay_p50_ms", "requests/s", "request_rate", "RTFx"
        return [name in headings for name in names]

    assert shown(offline()) == [False, False, False, False, True]
    assert shown(offline(), streamed()) == [True, True, False, False, True]
    assert shown(load_tested(trial(4.0, 50.0))) == [False, False, True, True, False]


def test_table_csv_keeps_a_requests_latency_apart_from_a_batchs():
    study = study_of([offline(), streamed(), load_tested(trial(4.0, 50.0))])
    rows = list(csv.DictReader(table_csv(study).splitlines()))
    assert [row["latency_p50_ms"] for row in rows] == ["", "", "50.0"]
    assert [row["batch_latency_p50_ms"] for row in rows] == ["400.0", "", ""]


def test_a_stream_is_never_the_fastest_run_or_on_the_plots_of_speed():
    runs = [offline(rtfx=10), offline(rtfx=20, precision="int8"), streamed(rtfx=90)]
    study = study_of(runs, margin=0.5)
    assert study.groups[0].fastest.run == runs[1]
    assert "Not ranked, because the runs have different scenarios: run 3" in findings(study)[0]
    assert columns_of(build_table(study))["speed-up"] == ["", "2.00", ""]
    (axes,) = plots.wer_against_speed(study).axes
    assert {x for line in axes.lines for x in line.get_xdata()} == {10, 20}


def test_doubtful_latencies_are_marked_and_explained_in_every_table():
    runs = [streamed(test_set=name, word_times="own", keeps_up=False) for name in ("dev", "test")]
    runs.append(load_tested(trial(4.0, 50.0, client_limited=True)))
    study = study_of(runs)
    chosen = ["dev", "emission_delay_p50_ms", "latency_p50_ms"]
    for table in (build_table(study, for_print=True), BySet(study, chosen).table()):
        columns = columns_of(table)
        assert "1,500 ≈ ↑" in columns["delay p50 ms"]
        assert "50.0 ▽" in columns["request p50 ms"]
        assert {"≈", "↑", "▽"} <= {note[0] for note in table.footnotes}
        assert latex(table).isascii()


def test_the_table_by_set_has_a_row_for_each_setting_and_no_best_rtfx_across_them():
    runs = [offline(test_set=name, wrong=2) for name in ("dev", "test")]
    for chunk_s, wrong in ((1.0, 8), (2.0, 4)):
        runs += [streamed("m", name, wrong, chunk_s=chunk_s) for name in ("dev", "test")]
    by_set = BySet(study_of(runs))
    averages = {system: by_set.rate(system, "average").value for system in by_set.systems}
    assert averages == {"offline": 0.01, "streaming, chunk 1 s": 0.04, "streaming, chunk 2 s": 0.02}
    assert not any(row.cells[-1].bold for row in by_set.table().rows)


def test_wer_against_delay_has_a_curve_for_each_model_and_its_offline_line():
    runs = [offline("m", wrong=2), offline("n", wrong=4), offline("never streamed")]
    runs += [streamed("m", wrong=4), streamed("m", wrong=10, chunk_s=1.0, delay_ms=700.0)]
    runs += [streamed("n", wrong=6, delay_ms=1600.0)]
    figure = plots.error_against_delay(study_of(runs))
    (axes,) = figure.axes
    assert curves_of(axes) == [[[700, 5], [1500, 2]], [[1600, 3]]]
    levels = [line.get_ydata() for line in axes.lines if line.get_markerfacecolor() == "white"]
    assert [list(each) for each in levels] == [[1, 1], [2, 2]]
    assert legend_of(figure) == ["m", "n", "95% interval", "offline"]
    assert [text.get_text() for text in axes.texts] == ["chunk 1 s", "chunk 2 s", "chunk 2 s"]


def test_delays_against_other_word_times_or_clocks_share_no_curve():
    runs = [streamed(), streamed(word_times="own", delay_ms=-40.0), streamed("w", delay_ms=None)]
    runs.append(streamed(clock="ideal", delay_ms=1400.0))
    figure = plots.error_against_delay(study_of(runs))
    assert [" ".join(axes.get_title().split()) for axes in figure.axes] == [
        "dev, against reference word times",
        "dev, against the model's own word times",
    ]
    assert [curves_of(axes) for axes in figure.axes] == [[[[1400, 0]], [[1500, 0]]], [[[-40, 0]]]]
    assert figure.axes[1].get_xlim()[0] < -40
    assert "It shows 3 of 4 runs" in figure.get_label()


def test_latency_against_rate_has_every_trial_and_the_limit():
    tried = [
        trial(50.0, 5.0, purpose="probe"),
        trial(12.0, None, purpose="search"),
        trial(6.0, 100.0, purpose="search"),
    ]
    found = trial(8.0, 150.0, purpose="search")
    runs = [
        load_tested(found, others=tried, rate_search="converged", **LIMIT),
        load_tested(trial(2.0, 60.0, requests=99, latency_at_percentile_ms=None)),
        load_tested(trial(9.0, 400.0, concurrency=4)),
    ]
    figure = plots.latency_against_rate(study_of(runs))
    median, tail = figure.axes
    assert (median.get_ylabel(), tail.get_ylabel()) == ("p50 latency (ms)", "p99 latency (ms)")
    assert curves_of(median) == [[[2, 60], [6, 100], [8, 150]], [[9, 400]]]
    assert curves_of(tail) == [[[6, 300], [8, 450]], [[9, 1200]]]
    assert [list(line.get_ydata()) for line in tail.lines if line.get_ls() == "--"] == [[500, 500]]
    crosses = [line.get_xydata().tolist() for line in tail.lines if line.get_marker() == "x"]
    assert crosses == [[[12, tail.get_ylim()[1]]]]
    assert legend_of(figure)[:3] == ["m", "m, fixed concurrency", "limit: p99 within 500 ms"]
    assert "for lack of requests: 1 point" in figure.get_label()


def test_without_such_runs_there_are_no_such_plots():
    study = study_of([offline(), offline("n")])
    assert (plots.error_against_delay(study), plots.latency_against_rate(study)) == (None, None)


@pytest.mark.parametrize(
    ("key", "xs"), [("scenario.chunk_seconds", [1, 2]), ("request_rate", [3, 6])]
)
def test_x_joins_the_runs_along_a_scenarios_setting(key, xs):
    runs = [streamed(chunk_s=1.0), streamed(chunk_s=2.0)]
    if key == "request_rate":
        runs = [load_tested(trial(rate, 50.0)) for rate in (3.0, 6.0)]
    (panel,) = build_curves(study_of(runs), key).panels
    assert [(each.name, each.x) for each in panel.runs] == [("m", x) for x in xs]


def test_the_methods_describe_only_the_scenarios_that_ran():
    plain = methods(study_of([offline()]))
    assert not any(word in plain for word in ("stream", "request", "service"))

    text = methods(study_of([offline(), streamed(word_times="own"), streamed(chunk_s=0.5)]))
    assert "In runs 2 and 3, each utterance was streamed in chunks of 0.5 or 2 s." in text
    assert "In run 2, the words' times in the audio came from the model's own offline" in text
    assert "In run 1, utterances were transcribed one at a time." in text
    assert not any(word in text for word in ("request", "went to the model whole", "ideal"))

    text = methods(study_of([load_tested(trial(4.0, 50.0), batch_size=8, **LIMIT)]))
    assert "Poisson" in text
    assert "The latency limit was p99 within 500 ms." in text
    assert not any(word in text for word in ("stream", "RTF", "sorted", "in flight", "searched"))


def test_a_streaming_run_is_never_on_the_pareto_front():
    study = study_of([offline(), streamed(rtfx=999)])
    assert [entry.row["scenario"] for entry in pareto_front(study.entries)] == ["offline"]


@pytest.mark.parametrize("runtime", ["api", "onnx"])
def test_a_plot_of_a_services_speed_says_that_it_includes_the_network(runtime):
    runs = [offline(runtime=runtime, batch_size=size) for size in (1, 8)]
    loaded = [load_tested(trial(rate, 50.0), runtime=runtime) for rate in (3.0, 6.0)]
    figures = [
        plots.wer_against_speed(study_of(runs)),
        plots.throughput_against_batch_size(study_of(runs)),
        plots.latency_against_rate(study_of(loaded)),
    ]
    for figure in figures:
        assert ("include the network" in figure.get_label()) == (runtime == "api")


def test_an_error_rate_that_includes_answers_without_load_is_marked():
    runs = [load_tested(trial(rate, 50.0), answers_without_load=n) for rate, n in ((3, 0), (9, 7))]
    study = study_of(runs)
    table = build_table(study)
    assert [WITHOUT_LOAD in text for text in columns_of(table)["WER %"]] == [False, True]
    assert r"$\circ$ Some utterances were transcribed after the load test" in latex(table)
    assert "In run 2, some utterances were transcribed afterwards" in methods(study)


def test_a_run_with_failed_requests_is_never_the_fastest():
    runs = [offline("m"), offline("n", rtfx=999, failed_requests=1), offline("o", rtfx=20)]
    study = study_of(runs, margin=0.5)
    assert [entry.run for entry in pareto_front(study.entries)] == [runs[2]]
    assert study.groups[0].fastest.run is runs[2]
    assert columns_of(build_table(study))["RTFx"][1] == f"999.0 {FAILED_REQUESTS}"
