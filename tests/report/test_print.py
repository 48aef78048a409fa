"""Tables and plots, as they are set in a paper."""

import itertools
import random
import re
import subprocess
from collections import defaultdict
from functools import partial
from pathlib import Path

import matplotlib
import pytest
from matplotlib.text import Annotation, Text

from speecheval.report import plots
from speecheval.report.by_set import BySet
from speecheval.report.cells import ReportCell, ReportRow, Table
from speecheval.report.curves import build_curves
from speecheval.report.latex import latex
from speecheval.report.plots.legend import mark_keys
from speecheval.report.table import build_table
from speecheval.results import caveats
from tests.support.perturbed_runs import noisy_cell
from tests.support.programs import program
from tests.support.runs import HOSTILE, make_cell, study_of


def seeded_table(draw):
    def text():
        alphabet = draw.choice(["abcdefghijklmnopqrstuvwxyz _/-", "WM%@", "".join(HOSTILE), "é0,"])
        return "".join(draw.choices(alphabet, k=draw.choice([3, 8, 20, 90])))

    def figure():
        return draw.choice(["-1.25 [-10.50, +3.00]", "1,100.0 ‡", "12.34*", "100.00* §", "–"])

    figures = [False, *(draw.random() < 0.7 for _ in range(draw.randint(1, 16)))]
    rows = [
        ReportRow([ReportCell(figure() if f else text()) for f in figures], bold)
        for bold in (False, True)
    ]
    return Table(
        [text() for _ in figures], figures, [rows], [], [text() * 3], [text()], draw.randint(1, 2)
    )


@pytest.fixture(scope="module")
def latex_tables():
    models = ("parakeet-ctc-0.6b", "wav2vec2-large-960h-lv60-self")
    study = study_of(
        [make_cell(m, f"Test set {n}", 9 * n, size=70) for m in models for n in range(8)]
    )
    draw = random.Random(0)
    tables = [BySet(study).table(), build_table(study, for_print=True), build_table(study)]
    tables += [seeded_table(draw) for _ in range(30)]
    return [latex(table) for table in tables]


@pytest.mark.parametrize(
    ("options", "float_", "encoding"),
    [
        ("10pt", "table", "OT1"),
        ("11pt", "table", "T1"),
        ("12pt", "table", "OT1"),
        ("twocolumn", "table*", "OT1"),
    ],
)
def test_every_table_fits_the_text(latex_tables, options, float_, encoding):
    body = "".join(
        rf"\begin{{{float_}}}\indent {table}\end{{{float_}}}\clearpage" for table in latex_tables
    )
    Path("paper.tex").write_text(
        rf"\documentclass[{options}]{{article}}\usepackage[{encoding}]{{fontenc}}"
        rf"\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-2000:]
    assert re.findall(r"Overfull \\hbox.*", done.stdout) == []


def test_a_table_in_parts_loses_no_cell():
    cells = [ReportCell("model"), *(ReportCell(f"{number}.125") for number in range(10, 40))]
    text = latex(Table(["name", *"x" * 30], [False, *[True] * 30], [[ReportRow(cells)]]))
    for form in text.split(r"\else"):
        assert re.findall(r"\d+\.125", form) == [cell.text for cell in cells[1:]]
        assert form.count("model") == form.count(r"\toprule") > 1


def drawn(draw, study):
    with matplotlib.rc_context(plots._STYLE):
        figure = draw(study)
        figure.draw_without_rendering()
    return figure


def test_a_model_looks_the_same_in_every_panel():
    cells = [("m", "a"), ("n", "a"), ("n", "b"), ("o", "b"), ("o", "c"), ("m", "c")]
    speeds = {"m": 10, "n": 20, "o": 30}
    study = study_of([make_cell(m, s, 20 * "abc".index(s), rtfx=speeds[m]) for m, s in cells])
    grid = drawn(plots.wer_against_speed, study).axes
    points = [line for axes in grid for line in axes.lines if len(line.get_xdata()) == 1]
    looks = {(line.get_xdata()[0], line.get_color(), line.get_marker()) for line in points}
    assert (len(points), len(looks)) == (6, 3)
    assert [len(set(part)) for part in zip(*looks, strict=True)] == [3, 3, 3]
    assert len({axes.get_xlim() for axes in grid}) == 1


@pytest.mark.parametrize(("wrong", "is_shared"), [((20, 22), True), ((5, 95), False)])
def test_panels_share_their_error_axis_only_if_that_hides_nothing(wrong, is_shared):
    study = study_of(
        [
            make_cell("m", s, n, batch_size=b)
            for s, n in zip("ab", wrong, strict=True)
            for b in (1, 2)
        ]
    )
    curves = partial(plots.error_curves, build_curves(study, "batch_size"))
    for draw, axis in ((plots.wer_against_speed, "y"), (curves, "y"), (plots.error_by_set, "x")):
        figure = draw(study)
        limits = {getattr(axes, f"get_{axis}lim")() for axes in figure.axes}
        assert (len(limits) == 1) == is_shared
        assert ("different scales" in figure.get_label()) != is_shared


def legend_of(figure):
    return [text.get_text() for legend in figure.legends for text in legend.texts]


def test_a_legend_explains_what_is_drawn_and_nothing_else():
    plain = study_of([make_cell("m", "a", 9, rtfx=5), make_cell("n", "a", 3, rtfx=9)])
    assert legend_of(plots.wer_against_speed(plain)) == ["m", "n", "95% interval"]
    assert legend_of(plots.time_by_stage(plain)) == ["features", "inference", "decoding"]
    busy = make_cell("m", "a", 9, batch_size=8, contention=0.5, padding_safe=False)
    marked = study_of([make_cell("m", "a", 9), busy])
    speed, padding = "timed on a busy machine", "padding changed the output"
    assert legend_of(plots.wer_against_speed(marked))[2:] == ["run in the table", speed, padding]
    assert legend_of(plots.error_by_set(marked)) == ["95% interval", padding]
    figure = plots.throughput_against_batch_size(marked)
    assert legend_of(figure)[1:] == [speed]
    assert "Padding" not in figure.get_label()


def test_a_legend_can_explain_every_mark_of_a_run():
    marks = [each for each in vars(caveats).values() if isinstance(each, str) and len(each) == 1]
    assert len(mark_keys(marks)) == len(marks)


def test_the_bars_by_test_set_are_the_error_rates_with_their_intervals():
    study = study_of([make_cell("m", "a", 10), make_cell("n", "a", 30), make_cell("n", "b", 70)])
    first, second = plots.error_by_set(study).axes
    assert [bar.get_width() for bar in first.patches] == pytest.approx([3, 1])
    assert [text.get_text() for text in second.texts] == ["7.00", "no result"]
    low, high = study.entries[-1].rate[1:]
    assert second.lines[0].get_xdata() == pytest.approx([100 * low, 100 * high])


def test_long_names_and_titles_leave_room_for_the_bars():
    names = [f"a-model-with-a-long-name {p} offline, decoding=greedy, batch 16" for p in "xy"]
    sets = ["calls", "calls + white noise at 10 dB SNR + mulaw"]
    runs = [make_cell(name, test_set, 30) for name in names for test_set in sets]
    with matplotlib.rc_context(plots._STYLE):
        figure = plots.error_by_set(study_of(runs))
        figure.draw_without_rendering()
        assert sum(axes.get_position().width for axes in figure.axes) > 0.5
        first, second = (axes.title.get_window_extent() for axes in figure.axes)
        assert first.x1 < second.x0 < second.x1 < figure.bbox.x1
        for axes in figure.axes:
            assert axes.lines[0].get_window_extent().x1 < axes.texts[0].get_window_extent().x0


def test_a_single_system_has_one_panel_with_a_bar_for_each_perturbation():
    runs = [make_cell("m", "a", 10), noisy_cell("m", "a", 0, 90)]
    (axes,) = plots.error_by_set(study_of(runs)).axes
    assert axes.get_title() == "m on a"
    assert [label.get_text() for label in axes.get_yticklabels()] == ["clean", "white at 0 dB"]
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([1, 9])


def test_a_curve_over_the_snr_has_the_clean_result_as_a_line_in_its_own_colour():
    runs = [make_cell("m", "a", 10), make_cell("n", "a", 20)]
    runs += [
        noisy_cell(m, "a", snr, 50 - k * snr) for m, k in (("m", 3), ("n", 2)) for snr in (0, 9)
    ]
    study = study_of(runs)
    figure = drawn(partial(plots.error_curves, build_curves(study, "perturb.snr_db")), study)
    by_colour = defaultdict(list)
    for line in figure.axes[0].lines:
        if line.get_marker() != "None":
            by_colour[line.get_color()] += list(line.get_ydata())
    assert list(by_colour.values()) == [
        pytest.approx([5, 2.3, 1, 1]),
        pytest.approx([5, 3.2, 2, 2]),
    ]
    assert legend_of(figure) == ["m", "n", "95% interval", "clean audio"]


def test_speed_is_not_pooled_over_perturbations():
    runs = [make_cell("m", "a", rtfx=10), noisy_cell("m", "a", 0, rtfx=1)]
    (line,) = plots.latency_against_length(study_of(runs)).axes[0].lines
    assert line.get_ydata() == pytest.approx(100 * line.get_xdata())


@pytest.mark.parametrize("sets", ["a", "abc"])
def test_the_labels_of_runs_in_one_spot_do_not_overlap(sets):
    runs = [
        make_cell("m", s, 1, size=8, batch_size=n, rtfx=10 + n / 99)
        for s in sets
        for n in range(1, 13)
    ]
    for axes in drawn(plots.wer_against_speed, study_of(runs)).axes:
        boxes = [Text.get_window_extent(t) for t in axes.texts if isinstance(t, Annotation)]
        assert len(boxes) == 12
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_plot_with_nothing_to_show_is_left_out():
    one = make_cell("m", "a", size=1, runtime="function", device=None)
    assert plots.draw_plots(study_of([one])) == []
    runs = [make_cell(model, "b", size=9) for model in "mn"]
    assert plots.throughput_against_batch_size(study_of(runs)) is None
    assert plots.throughput_against_batch_size(
        study_of([*runs, make_cell("m", "b", size=9, batch_size=8)])
    )


def test_among_many_runs_those_that_matter_are_named():
    runs = [make_cell(f"m{n}", "a", 5, size=9, rtfx=10 + n % 7) for n in range(40)]
    runs += [make_cell("exact", "a", size=9, rtfx=2), make_cell("quick", "a", 9, size=9, rtfx=90)]
    figure = drawn(plots.wer_against_speed, study_of(runs))
    names = [text.get_text() for text in figure.legends[0].texts]
    assert {"m0", "exact", "quick", "other runs"} <= set(names)
    assert (len(names), figure.get_label()) == (13, "WER against speed. It shows 10 of 42 runs.")
