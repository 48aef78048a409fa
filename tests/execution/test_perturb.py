"""`perturb.*` from the command line and from Python: rows, sweeps, suites, resume and replay."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import speecheval
from speecheval.compare.criteria import Criteria
from speecheval.compare.replay import reopen
from speecheval.config.arguments import parse_arguments
from speecheval.config.grid import expand_grid
from speecheval.config.spec import JobSpec
from speecheval.corpus.audio.errors import AudioError
from speecheval.errors import RequestError
from speecheval.report.building import build_study
from speecheval.report.methods import methods
from speecheval.results.run import Run
from speecheval.results.stored_audio import open_stored_audio
from tests.support import level_model
from tests.support.cli import read_rows
from tests.support.corpora import write_text
from tests.support.data import RATE, write_corpus
from tests.support.jobs import run_sweep
from tests.support.perturbed import hiss, room, save

MODEL = ["model=function", f"model._target_={__name__}.fingerprints", "warmup=0"]
JOB = [*MODEL, "data=manifest", "data.path=corpus/manifest.jsonl"]
NOISY = ["perturb.noise=cafe, busy.wav", "perturb.snr_db=5"]


def fingerprints(waveforms):
    """A model whose transcripts tell exactly which audio it got."""
    return [hashlib.sha256(each.tobytes()).hexdigest()[:12] for each in waveforms]


@pytest.fixture(autouse=True)
def _files():
    write_corpus(Path("corpus"), durations_s=(0.6, 1.3, 0.9))
    save("cafe, busy.wav", hiss(2 * RATE))
    save("room.wav", room())


def run(*overrides):
    return Run.open(speecheval.evaluate([*JOB, *overrides]).folder.absolute())


def heard(stored):
    return {each.id: each.pred_text for each in stored.transcripts()}


def test_the_row_says_what_was_done_and_a_clean_csv_has_no_such_columns(cli):
    assert cli(*JOB).status == 0
    assert "perturbation" not in read_rows()[0]
    steps = ["perturb.speed=2", "perturb.rir=room.wav", "perturb.gain_db=-6", "perturb.codec=opus"]
    done = cli(*JOB, *NOISY, *steps)
    label = "speed 2 + reverb room.wav + cafe, busy.wav at 5 dB SNR + gain -6 dB + opus 16 kbit/s"
    clean, noisy = read_rows()
    assert (clean["perturbation"], noisy["perturbation"]) == ("", label) and label in done.out
    assert all(noisy[key] for key in ("perturbation_hash", "noise_hash", "rir_hash"))
    assert (noisy["clipped"], noisy["silent"]) == ("0", "0")
    assert noisy["data_hash"] == clean["data_hash"]
    assert (float(clean["audio_s"]), float(noisy["audio_s"])) == (2.8, 1.4)
    first = Run.open(speecheval.load_results()[1].folder).utterances()[0]
    assert first["duration"] == 0.6 and first["perturbed"]["noise_file"] == "cafe, busy.wav"


@pytest.mark.usefixtures("warm_python")
def test_the_audio_is_the_same_under_any_batch_size_limit_or_process():
    whole = heard(run(*NOISY))
    assert len({*whole.values(), *heard(run()).values()}) == 6
    assert heard(run(*NOISY, "batch_size=3")) == heard(run(*NOISY, "shards=2")) == whole
    assert heard(run(*NOISY, "data.limit=1")) == {"u0": whole["u0"]}


def test_resume_goes_by_the_settings_and_the_content_of_the_noise(monkeypatch):
    clean, noisy = run(), run(*NOISY)
    shutil.copy("cafe, busy.wav", "moved.wav")
    with monkeypatch.context() as patch:
        patch.delattr("speecheval.corpus.perturb.perturber.Perturber.apply")
        assert run("perturb.noise=moved.wav", "perturb.snr_db=5.0", "resume=true").id == noisy.id
        assert run("perturb.speed=1", "resume=true").id == clean.id
    others = [run(*NOISY, "perturb.seed=1", "resume=true")]
    save("cafe, busy.wav", hiss(2 * RATE, seed=1))
    others.append(run(*NOISY, "resume=true"))
    assert len({clean.id, noisy.id, *(each.id for each in others)}) == 4


def test_a_stored_run_gives_the_audio_that_its_model_got(tmp_path, monkeypatch):
    stored = run(*NOISY, "perturb.speed=0.9", "perturb.codec=gsm")
    monkeypatch.chdir("corpus")
    with open_stored_audio(stored) as load:
        assert fingerprints(map(load, stored.utterances())) == list(heard(stored).values())
    with reopen(stored) as (evaluator, corpus):
        load = corpus.loader(RATE)
        for batch in evaluator.plan(corpus.lengths(RATE)).batches:
            (chunk,) = batch.chunks
            assert fingerprints([load(chunk)]) == [heard(stored)[chunk.id]]

    save(tmp_path / "cafe, busy.wav", hiss(2 * RATE, seed=1))
    with open_stored_audio(stored) as load, pytest.raises(AudioError, match="have changed"):
        load(stored.utterances()[0])
    with pytest.raises(RequestError, match=r"perturbation of .* has changed"), reopen(stored):
        pass


@pytest.mark.usefixtures("warm_python")
def test_a_sweep_runs_the_clean_condition_once():
    outcomes = run_sweep(*JOB, "perturb.noise=white,room.wav", "perturb.snr_db=null,10")
    assert [(each.row["perturbation"], *each.swept.values()) for each in outcomes] == [
        (None, "null", "null"),
        ("white noise at 10 dB SNR", "white", "10"),
        ("room.wav at 10 dB SNR", "room.wav", "10"),
    ]


def test_the_robustness_experiment_needs_no_files():
    cells = expand_grid("evaluate", parse_arguments(["-m", "experiment=robustness"]))
    labels = [JobSpec.compose(each.arguments, in_sweep=True).perturbation().label for each in cells]
    assert len(set(labels)) == 12
    assert {None, "mulaw", "white noise at 0 dB SNR + mulaw"} <= set(labels)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["perturb.snr_db=5"], "needs a noise"),
        (["perturb=white"], "perturb.noise="),
        (["-m", "perturb.codec=gsm,amr"], "amr is not available"),
        (["-m", "perturb.rir=room.wav,hall.wav"], "perturb.rir=hall.wav does not exist"),
    ],
)
def test_a_wrong_request_is_refused_before_anything_runs(cli, arguments, words):
    cli(*JOB, *arguments).refused(words)
    assert not list(Path("outputs").glob("runs/*/utterances.jsonl"))


def test_each_test_set_of_a_suite_has_its_own_perturbation(cli):
    save("corpus/hall.wav", room())
    write_text(
        "corpus/suite.yaml",
        "clean: &set {layout: manifest, path: manifest.jsonl, perturb: {snr_db: null}}",
        "noisy: {<<: *set, perturb: {snr_db: 0}}",
        "call: {<<: *set, perturb: {snr_db: 9, rir: hall.wav, codec: alaw}}",
    )
    assert cli(*MODEL, "suite=corpus/suite.yaml", "perturb.noise=white").status == 0
    assert [row["perturbation"] for row in read_rows()] == [
        "",
        "white noise at 0 dB SNR",
        "reverb hall.wav + white noise at 9 dB SNR + alaw",
    ]


@pytest.mark.parametrize("null", ["null", "~", ""])
def test_every_yaml_spelling_of_null_switches_a_typed_key_off(cli, null):
    entry = ["clean:", "  layout: manifest", "  path: manifest.jsonl", f"  limit: {null}"]
    write_text("corpus/suite.yaml", *entry, "  perturb:", f"    noise: {null}")
    typed = ["perturb.noise=white", "perturb.snr_db=0", "data.limit=1"]
    assert cli(*MODEL, "suite=corpus/suite.yaml", *typed).status == 0
    (result,) = speecheval.load_results()
    assert (result.row["perturbation"], result.row["data_limit"]) == (None, None)


def test_a_set_without_a_perturbation_stores_no_typed_step_in_its_command(cli):
    entry = "clean: {layout: manifest, path: manifest.jsonl, perturb: ~, normalizer: ~}"
    write_text("corpus/suite.yaml", entry)
    outcome = cli(*MODEL, "suite=corpus/suite.yaml", "perturb.codec=alaw", "normalizer=none")
    assert (outcome.status, "takes the place of perturb.codec=alaw" in outcome.err) == (0, True)
    (result,) = speecheval.load_results()
    assert (result.row["perturbation"], "alaw" in result.row["overrides"]) == (None, False)


def test_one_evaluator_takes_a_perturbation_for_each_call():
    data = [speecheval.Utterance("a", np.full(RATE, 0.25, "float32"), "a", sample_rate=RATE)]

    def levels(waveforms):
        return [f"{each.max():.3f}" for each in waveforms]

    with speecheval.Evaluator(["perturb.gain_db=-20"], model=levels) as evaluator:
        found = [
            evaluator.evaluate(data, perturb=keys, store=False).transcripts["a"]
            for keys in ({"gain_db": 6.0206}, None, {"gain_db": None})
        ]
        with pytest.raises(RequestError, match=r"perturb\.snr"):
            evaluator.evaluate(data, perturb={"snr": 3})
    assert found == ["0.500", "0.025", "0.250"]


def test_compare_pairs_a_clean_run_with_a_perturbed_one(cli):
    clean, noisy = run("label=clean"), run(*NOISY, "label=noisy")
    done = cli("compare", "baseline=clean", "candidate=noisy", "format=json")
    (found,) = json.loads(done.out)
    assert (found["baseline"], found["candidate"]) == (clean.id, noisy.id)
    assert noisy.row["perturbation"] in cli("compare", "baseline=clean", "candidate=noisy").out
    assert noisy.row["perturbation"] in cli("runs").out
    run("perturb.speed=2", "label=fast")
    for key in ("trace", "retime"):
        cli("compare", "baseline=clean", "candidate=fast", f"{key}=true").refused("same length")


def test_the_methods_give_the_order_of_the_steps_and_the_definition_of_snr():
    clean = run()
    assert "SNR" not in methods(build_study([clean], None, Criteria()))
    noisy = [run("perturb.noise=white", f"perturb.snr_db={each}") for each in (10, 0)]
    loud = run("perturb.codec=mulaw", "perturb.gain_db=30")
    text = methods(build_study([clean, *noisy, loud], None, Criteria()))
    assert (
        "in this order: the addition of white Gaussian noise at an SNR of 0 or 10 dB; a gain of "
        "+30 dB; encoding and decoding with G.711 µ-law at 8 kHz."
    ) in text
    assert "energy of the whole utterance, pauses included" in text
    assert "In run 4, the codec clipped 3 utterances." in text
    assert "The SNR was set" not in text


def test_the_methods_say_where_the_snr_is_set_among_other_steps():
    save("room.wav", np.array([1.0, 0.0, 0.1]) / 2)
    noise = ("perturb.noise=white", "perturb.snr_db=30")
    runs = [run(*noise, "perturb.rir=room.wav"), run(*noise, "perturb.codec=mulaw")]
    in_room, on_phone = (methods(build_study([each], None, Criteria())) for each in runs)
    assert ("reverberant speech" in in_room, "before the codec" in in_room) == (True, False)
    assert ("reverberant speech" in on_phone, "before the codec" in on_phone) == (False, True)


def test_word_times_follow_the_speed_except_in_the_ctm_of_a_recording():
    level_model.say("word.wav", "bbbb")
    word, _ = soundfile.read("word.wav")
    blank = np.full(RATE, level_model.LEVELS[1])
    save("talk.wav", np.concatenate([blank, blank, word, blank]))
    write_text("talk.stm", "talk 1 s 0 1 a", "talk 1 s 1 3.3 b")
    job = [*level_model.as_module(), "timestamps=true", "data=stm", "data.path=talk.stm"]

    def starts_s(result):
        lines = (line.split() for line in (result.folder / "hyp.ctm").read_text().splitlines())
        in_ctm = next(float(line[2]) for line in lines if "bb" in line[4])
        words = Run.open(result.folder).utterances()[-1]["words"]
        return next(each["start"] for each in words if "bb" in each["word"]), in_ctm

    clean, slow = speecheval.evaluate(job), speecheval.evaluate([*job, "perturb.speed=0.5"])
    grouped = speecheval.evaluate([*job, "perturb.speed=0.5", "data.group_by=recording"])
    assert starts_s(clean) == pytest.approx((1, 2), abs=0.05)
    assert starts_s(slow) == pytest.approx((2, 2), abs=0.05)
    assert starts_s(grouped) == pytest.approx((4, 2), abs=0.05)
    timing = speecheval.compare(clean, slow).timing
    assert timing.words == 1 and timing.start_mean_ms < 50
