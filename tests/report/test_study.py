import pytest

from speecheval.compare.speedup import Speedup
from speecheval.report.findings import findings
from speecheval.report.methods import methods
from speecheval.report.plots import latency_against_length, time_by_stage
from speecheval.report.study import pareto_front
from speecheval.report.table import build_table
from speecheval.results.settings import varying
from tests.support.runs import REFERENCES, make_large, make_run, study_of

ONNX = {"runtime": "onnx", "provider": "CPU", "runtime_version": "2.0"}


def options(**keys):
    return {"config": {"runtime": {"arena": None, "provider_options": {}} | keys}}


@pytest.mark.parametrize(
    ("runs", "shown"),
    [
        ([{}, {}], []),
        ([options(), ONNX | options(arena=True)], ["runtime"]),
        ([{}, {"precision": "int8", "quantization": "dynamic"}], ["precision"]),
        ([ONNX, ONNX | {"runtime_version": "2.1"}], ["runtime_version"]),
        ([ONNX | options(arena=True), ONNX | options(arena=False)], ["runtime.arena"]),
        ([options(), options(provider_options={"a": 1})], ["runtime.provider_options.a"]),
        ([{}, ONNX | {"model_path": "other", "model_hash": "m2"}], ["runtime", "model_path"]),
        ([{}, ONNX | {"model_hash": "new weights"}], ["runtime", "model_hash"]),
        ([{"decoding": "greedy"}, {"decoding": None}], []),
        ([{"decoding": "greedy"}, {"decoding": "beam", "decoder": "beam-ctc"}], ["decoding"]),
        ([{}, {"device_name": "Another chip"}], ["device_name"]),
        ([{"config": {"output": {"dir": name}, "resume": name}} for name in "ab"], []),
    ],
)
def test_only_the_settings_that_vary_are_shown(runs, shown):
    assert varying([make_run(["a"], ["a"], **each) for each in runs]) == shown


@pytest.fixture(scope="module")
def runs():
    return [
        make_large(300, precision="int8", rtfx=80, quantization="dynamic", **ONNX),
        make_large(rtfx=20, **ONNX),
        make_large(rtfx=10),
        make_large(20, precision="bf16", rtfx=40),
        make_large(40, precision="fp16", rtfx=5),
    ]


def test_the_fastest_run_that_is_within_is_named(runs):
    assert findings(study_of(runs, None, 0.002)) == [
        "The fastest run within 0.2 points of the WER of run 1 (torch fp32) is run 3 (onnx fp32), "
        "2.00 times as fast in separate runs. To give a verdict, the test set needs about 17,000 "
        "words for run 5."
    ]
    assert study_of(runs, None, 0.02).groups[0].fastest.run is runs[3]
    assert "No run is shown to be both faster" in findings(study_of(runs, runs[1], 0.002))[0]


def test_a_corpus_has_its_own_baseline_only_if_it_lacks_the_chosen_one(runs):
    other = [make_run(REFERENCES[:9], REFERENCES[:9], data="calls", **more) for more in (ONNX, {})]
    assert study_of([*runs, *other], runs[3]).groups[1].baseline.run is other[1]
    study = study_of([*runs, *other], runs[1], 0.002)
    assert [group.baseline.run for group in study.groups] == [runs[1], other[0]]
    assert [finding.partition(":")[0] for finding in findings(study)] == ["sample", "calls"]
    assert [entry.number for entry in study.entries] == [1, 2, 3, 4, 5, 6, 7]


def test_the_plots_hold_the_runs_figures(runs):
    study = study_of(runs, None, 0.002)
    assert [entry.run.row["rtfx"] for entry in pareto_front(study.entries)] == [80, 40, 20]
    bars = time_by_stage(study).axes[0].containers
    assert sum(stage[0].get_width() for stage in bars) == pytest.approx(1000 / 10)
    line = latency_against_length(study).axes[0].lines[0]
    assert line.get_ydata() == pytest.approx(100 * line.get_xdata())


def test_the_methods_come_from_the_records(runs):
    other = make_large(batch_size=8, chunked=3, machine={"cpu": "Chip 9000", "cores": 64})
    text = methods(study_of([*runs, other], None, 0.005))
    for fact in (
        "PyTorch 1.0 in fp32, bf16 and fp16",
        "ONNX Runtime 2.0 (CPU) in int8 (dynamic) and fp32",
        "Chip 9000 (64 cores",
        "1,000 utterances (1.25 hours, 10,000 reference words",
        "batches of 1 or 8",
        "in some runs of m, 3 were too long",
        "3 warm-up batches",
        "weights over utterances",
        "at most 0.5 points",
        "It leaves out reading",
        "folding case",
    ):
        assert fact in text


def test_the_methods_use_a_decoders_own_description():
    own = {"description": "a search of my own", "pads_own_input": True, "detects_language": True}
    run = make_run(decoder="mine", batch_size=2)
    run.record["decoding"] = own
    text = methods(study_of([run]))
    assert "in fp32, with a search of my own." in text
    assert "m had no language set" in text
    assert "padded to" not in text
    text = methods(study_of([run, make_run(model_path="org/other", batch_size=2)]))
    assert "their longest utterance, except for models that prepare their own input." in text


def test_the_methods_are_short_paragraphs_about_only_what_ran():
    function = {"runtime": "function", "device": None, "decoder": None, "config": {"warmup": 0}}
    text = methods(study_of([make_run(**function)]))
    assert "the time spent on the function's calls, divided" in text
    for absent in ("padd", "feature", "warm-up", "export", "GPU", "sorted", "Speed-ups", "paired"):
        assert absent not in text
    text = methods(study_of([make_run(), make_run(**ONNX)]))
    assert "loading the model, export and warm-up." in text
    for absent in ("padded", "engine", "GPU", "function"):
        assert absent not in text
    lengths = [len(paragraph.split()) for paragraph in text.split("\n\n")]
    assert len(lengths) == 5
    assert max(lengths) < 130


def cells(study):
    table = build_table(study)
    return [
        dict(zip(table.headings, (c.text for c in row.cells), strict=True)) for row in table.rows
    ]


def test_a_baseline_on_a_busy_machine_gives_no_headline_until_it_is_retimed():
    runs = [make_large(rtfx=1.9, contention=0.8), make_large(rtfx=18, contention=0.01, **ONNX)]
    study = study_of(runs)
    assert study.groups[0].fastest is None
    assert "times as fast" not in findings(study)[0]
    assert [(row["RTFx"], row["speed-up"]) for row in cells(study)] == [
        ("1.9 ‡", ""),
        ("18.0", "9.47 ‡"),
    ]
    assert "In run 1, over 5% of the timed pass was lost" in methods(study)
    retimed = study_of(runs, retime=lambda *_: Speedup(1.5, 1.4, 1.6, "turns"))
    assert findings(retimed)[0].endswith("1.50 [1.40, 1.60] times as fast with interleaved timing.")
    unsure = study_of(runs, retime=lambda *_: Speedup(1.05, 0.9, 1.2, "turns"))
    assert unsure.groups[0].fastest.number == 1


def test_a_candidate_on_a_busy_machine_is_never_the_fastest():
    study = study_of(
        [
            make_large(),
            make_large(rtfx=20, **ONNX),
            make_large(rtfx=50, contention=0.06, batch_size=8),
        ]
    )
    assert study.groups[0].fastest.number == 2
    assert findings(study)[0].endswith("Not ranked, because the machine was busy: run 3.")
    assert [entry.number for entry in pareto_front(study.entries)] == [2]


def test_the_table_is_in_the_metric_and_marks_an_unsafe_padding():
    text = ["今日はとても良い天気"] * 9
    runs = [
        make_run(text, text),
        make_run(["今日はとても良い電気"] * 9, text, batch_size=8, padding_safe=False),
    ]
    study = study_of(runs)
    perfect, unsafe = (row["CER %"] for row in cells(study))
    assert perfect == "0.00 [0.00, 33.66]"  # All nine utterances are right: 1 - 0.025 ** (1 / 9).
    assert (unsafe[:7], unsafe[-3:]) == ("10.00 [", "] §")
    assert build_table(study).footnotes[-1].startswith("§ Padding changed")
    assert "CER is total character errors" in methods(study)


def test_hot_words_are_named_once():
    plain = make_large(20, config={"decoding": {"hotwords": None}})
    boosted = make_large(20, decoder="greedy-ctc-hotwords", config={"decoding": {"hotwords": "a"}})
    assert varying([plain, boosted]) == ["decoding.hotwords"]
    assert varying([plain, make_large(20, decoder="other")]) == ["decoder"]


def test_the_sizes_needed_start_with_the_smallest_and_end_after_three():
    runs = [make_large(), *(make_large(wrong, batch_size=wrong) for wrong in (40, 38, 36, 34))]
    study = study_of(runs, None, 0.002)
    (a, first), (b, second), (c, third), _ = sorted(
        (entry.comparison.words_needed, entry.number) for entry in study.entries[1:]
    )
    assert findings(study)[0].endswith(
        f"needs about {a:,} words for run {first}, {b:,} words for run {second}, "
        f"{c:,} words for run {third} and more for the other inconclusive runs."
    )


def untimed(**columns):
    run = make_large(reuse_encoder=True, config={"reuse_encoder": True}, **columns)
    run.row.update(rtf=None, rtfx=None)
    return run


def test_untimed_runs_get_verdicts_and_no_claim_about_speed():
    study = study_of([untimed(), untimed(**ONNX)], None, 0.02)
    assert "speed-up" not in build_table(study).headings
    (finding,) = findings(study)
    assert finding == "Against run 1 (torch), at a margin of 2 points: run 2 is within."


def test_reusing_the_encoder_is_named_only_if_nothing_else_tells_the_runs_apart():
    assert varying([make_large(), untimed(**ONNX)]) == ["runtime"]
    assert varying([make_large(), untimed()]) == ["reuse_encoder"]


def test_a_sweep_over_a_weight_takes_one_sentence_of_the_methods():
    def with_lm(weight):
        run = make_large(lm_weight=weight)
        search = f"beam search of width 8, with lm 2 at a weight of {weight:g}"
        run.record["decoding"] = run.decoding | {"description": search}
        return run

    text = methods(study_of([with_lm(weight) for weight in (0.5, 10, 2)]))
    assert text.count("beam search") == 1
    assert "of width 8, with lm 2 at a weight of 0.5, 2 or 10." in text
