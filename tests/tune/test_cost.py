"""How much work a whole search does, counted on a simulated two-core machine.

Only the survey and the worker processes are simulated. Their speeds and loading times are
assumptions, so these tests bound the audio that is transcribed and the models that are loaded.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from speecheval.compare.worker import BatchesTiming
from speecheval.config.arguments import parse_arguments
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.groups.joining import SegmentGroup
from speecheval.corpus.utterance import Utterance
from speecheval.tune import tuning
from speecheval.tune.request import TuneRequest
from speecheval.tune.setting import Setting, Variant
from speecheval.tune.survey import Survey

BASELINE = Setting(Variant("torch", "fp32"))
# Each variant's speed relative to the baseline's.
SPEEDS = {
    BASELINE.variant: 1,
    Variant("torch", "bf16"): 1.9,
    Variant("torch", "fp16"): 0.1,
    Variant("onnx", "fp32"): 1.25,
    Variant("onnx", "int8"): 2.1,
    Variant("openvino", "fp32"): 1.1,
    Variant("openvino", "bf16"): 1.7,
    Variant("openvino", "int8"): 1.5,
    Variant("openvino", "int8", float_precision="bf16"): 1.8,
}
BASELINE_RTFX, LOAD_S = 15, 7


def corpus_of(size):
    """Return a corpus like LibriSpeech test-clean: 40 speakers, 7.4 s and 20 words on average."""
    clips = {}
    for number, duration_s in enumerate(1.3 + np.random.default_rng(0).gamma(1.5, 4.07, size)):
        text = "word " * round(2.7 * duration_s)
        utterance = Utterance(f"u{number}", None, text=text, speaker=str(number % 40))
        clips[utterance.id] = SimpleNamespace(utterance=utterance, duration_s=float(duration_s))
    return Corpus(clips, skipped=[])


class Machine:
    """Takes the place of the worker processes, and counts their work."""

    def __init__(self, corpus, *, broken=(), contention=0.0):
        self.corpus, self.broken, self.contention = corpus, broken, contention
        self.loaded, self.loads, self.busy_s = set(), 0, 0.0
        self.transcribed = defaultdict(Counter)

    def load_only(self, *settings):
        wanted = {replace(setting, batch_size=1) for setting in settings}
        self.loads += len(wanted - self.loaded)
        self.loaded = wanted

    def run(self, setting, utterances, *, max_s):
        assert replace(setting, batch_size=1) in self.loaded
        self.transcribed[setting].update(utterances)
        clips = {name: self.corpus.clips[name] for name in utterances}
        gain = {1: 1, 4: 1.15, 16: 1.1}[setting.batch_size] * {1: 1, 2: 1.15}[setting.shards]
        rtfx = BASELINE_RTFX * SPEEDS[setting.variant] * gain
        durations_s = [clip.duration_s for clip in clips.values()]
        pieces_s = [duration_s if duration_s <= 40 else 5 for duration_s in durations_s]
        self.busy_s += sum(durations_s) / rtfx
        work = setting.batch_size * setting.shards
        return BatchesTiming(
            seconds=sum(durations_s) / rtfx,
            contention=self.contention,
            latencies_ms=[1000 * work * duration_s / rtfx for duration_s in pieces_s],
            memory_mb=work * max(pieces_s),
            texts={
                name: "" if setting.variant in self.broken else clip.utterance.text
                for name, clip in clips.items()
            },
            ran_elsewhere=None,
        )

    def split_utterances(self, setting):
        return {name for name, clip in self.corpus.clips.items() if clip.duration_s > 40}

    def close(self):
        self.loaded = set()

    def default_runs(self):
        """Return the time taken, in default runs. The survey counts as one more load."""
        audio_s = sum(clip.duration_s for clip in self.corpus.clips.values())
        return (self.busy_s + LOAD_S * (self.loads + 1)) / (audio_s / BASELINE_RTFX + LOAD_S)

    def count(self, variant):
        """Return how many utterances all the settings of a variant have transcribed."""
        return sum(own.total() for each, own in self.transcribed.items() if each.variant == variant)


@pytest.fixture
def search(monkeypatch):
    def run(machine, *arguments, stored=False):
        request, corpus = TuneRequest.parse(parse_arguments(list(arguments))), machine.corpus
        texts = {name: clip.utterance.text for name, clip in corpus.clips.items()}
        run = SimpleNamespace(id="r1", transcripts=lambda: corpus.join(corpus.transcripts(texts)))
        survey = Survey(
            model_precision="fp32",
            padding_exact=True,
            batches_alike=True,
            digests={},
            stored_baseline=run if stored else None,
            cores=2,
            gpus=dict.fromkeys([Variant("torch"), *SPEEDS], 0),
            unsupported={
                each: "It cannot run." for each in request.variants() if each not in SPEEDS
            },
            calibration_overlap=None,
        )
        monkeypatch.setattr(TuneRequest, "job_for", lambda self, choice: self.job)
        monkeypatch.setattr(tuning, "take_survey", lambda *arguments: survey)
        monkeypatch.setattr(tuning, "Workers", lambda *arguments, **options: machine)
        return tuning._tune(request, corpus, started=0)

    return run


def chosen(found):
    return " ".join(next(each for each in found.candidates if each.status == "chosen").overrides)


@pytest.mark.parametrize(("stored", "most"), [(False, 1.5), (True, 0.7)])
def test_on_a_large_corpus_no_setting_transcribes_an_utterance_twice(search, stored, most):
    machine = Machine(corpus_of(2620))
    found = search(machine, stored=stored)
    assert chosen(found) == "runtime=onnx precision=int8 batch_size=4 shards=2"
    assert found.speedup == pytest.approx(2.1 * 1.15 * 1.15)
    assert {max(counts.values()) for counts in machine.transcribed.values()} == {1}
    assert machine.default_runs() <= most
    if stored:
        assert machine.count(BASELINE.variant) < 100
    else:
        assert len(machine.transcribed[replace(BASELINE, batch_size=4, shards=2)]) > 2400
    for slow in (Variant("onnx", "fp32"), Variant("torch", "fp16")):
        assert machine.count(slow) <= 2
    print(machine.default_runs(), machine.loads)


def test_a_broken_leader_transcribes_little_more_than_the_screening_sample(search):
    machine = Machine(corpus_of(2620), broken=[Variant("onnx", "int8")])
    assert chosen(search(machine, stored=True)).startswith("runtime=torch precision=bf16")
    assert machine.count(Variant("onnx", "int8")) < 2620 / 4
    print(machine.default_runs(), machine.loads)


@pytest.mark.parametrize(
    ("margin", "variant"), [(0.002, "torch precision=fp32"), (0.02, "onnx precision=int8")]
)
def test_a_small_corpus_takes_at_most_four_default_runs(search, margin, variant):
    machine = Machine(corpus_of(120))
    assert chosen(search(machine, f"margin={margin}")) == f"runtime={variant} batch_size=4 shards=2"
    print(machine.default_runs(), machine.loads)
    assert machine.default_runs() <= 4


def test_resuming_with_another_margin_runs_nothing_and_remembers_a_busy_machine(search):
    corpus = corpus_of(600)
    first = search(Machine(corpus, contention=0.5), "margin=0.004")
    machine = Machine(corpus)
    again = search(machine, "margin=0.02", "resume=true")
    assert (machine.loads, chosen(again), again.speedup) == (0, chosen(first), first.speedup)
    assert again.contended
    assert not search(Machine(corpus), "margin=0.02").contended


@pytest.mark.parametrize("limit", ["max_memory_mb=60", "max_latency_ms=1200"])
@pytest.mark.parametrize("split", [0, 60])
def test_a_limit_holds_for_long_utterances_that_the_timings_missed(search, limit, split):
    corpus = corpus_of(600)
    for clip in list(corpus.clips.values())[:split]:
        clip.duration_s = 50.0
    found = search(Machine(corpus), "margin=0.02", limit)
    assert "runtime=onnx precision=int8 batch_size=1" in chosen(found)


def test_groups_are_sampled_and_scored_whole(search):
    corpus = corpus_of(120)
    names, groups = list(corpus.clips), {}
    for first in range(0, 120, 4):
        segments = names[first : first + 4]
        text = " ".join(corpus.clips[name].utterance.text for name in segments)
        groups[f"g{first}"] = SegmentGroup(segments, starts_s=[0] * 4, text=text)
    winner = search(Machine(replace(corpus, groups=groups)), "margin=0.03").candidates[0]
    assert (winner.status, winner.utterances, winner.error_diff) == ("chosen", 30, 0)
