import shlex
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from speecheval.config.arguments import parse_arguments
from speecheval.config.compose import Composition, load_config
from speecheval.config.hydra_calls import as_dict, compose_config
from tests.support.corpora import write_text
from tests.support.jobs import job_of
from tests.support.runs import HOSTILE, STORE


def config_of(*overrides):
    return load_config("evaluate", parse_arguments([str(override) for override in overrides]))


@pytest.mark.parametrize(
    ("command", "typed"),
    [
        ("evaluate", "data.path=a,(1).csv data=manifest batch_size=2 batch_size=3 label=1e3"),
        ("evaluate", "padding.buckets=[1,2.5] padding=bucket resume=true threads=null warmup=-1"),
        ("evaluate", "model=hf +model.own=0.5 +model.path=x runtime.provider_options.a.b=c"),
        ("evaluate", "data.limit=3 experiment=runtimes precision=int8 padding.buckets=[]"),
        ("bench", "dims.frames=5..9 values.scales=[0.667,1,0] runtime=onnx against=threads:1"),
    ],
)
def test_values_that_are_set_after_composing_are_those_that_hydra_gives(command, typed):
    arguments = parse_arguments(typed.split())
    wanted = as_dict(compose_config(command, arguments.overrides, []))
    assert repr(Composition.of(command, arguments).tree) == repr(wanted)


@pytest.mark.parametrize(
    "path",
    ["run/ep=3.onnx", "calls (1)/t.jsonl", "a,b", "C:\\it's\\", "1e3", "true", "録音 [2].wav"],
)
def test_a_path_is_taken_as_typed(path):
    config = config_of("data=manifest", f"model.path={path}", f"data.path={path}")
    assert config["model"]["path"] == config["data"]["path"] == path


@given(st.text("a1 ,=:()[]{}\\'\"#*é$", min_size=1).map(lambda text: f"x{text}"))
def test_any_path_comes_through_hydras_grammar(path):
    (override,) = parse_arguments([f"data.path={path}"]).overrides
    assert OverridesParser.create().parse_override(override).value() == path


@pytest.mark.parametrize("name", HOSTILE)
def test_a_models_name_is_text(name):
    assert config_of(f"model.name={name}")["model"]["name"] == name


def test_the_recorded_overrides_can_be_typed_again():
    overrides = ["model.path=calls (1)/it's.onnx", "batch_size=2"]
    row = job_of(*overrides).record("ok", {})["row"]
    assert shlex.split(row["overrides"]) == overrides


def test_language_no_in_yaml_is_norwegian(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/norsk.yaml").write_text("defaults: [whisper, _self_]\nlanguage: no\n")
    for overrides in (
        ["--config-dir", tmp_path, "model=norsk"],
        ["model=whisper", "model.language=no"],
    ):
        assert job_of(*overrides).model.build().language == "no"


def test_a_runtime_takes_its_siblings_keys():
    assert config_of("runtime=torch", "runtime.provider=cpu")["runtime"]["name"] == "torch"


def test_the_csv_follows_the_output_folder():
    assert config_of("output.dir=my runs")["output"]["csv"] == "my runs/results.csv"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("batchsize=8", "Did you mean batch_size?"),
        ("padding.second=8", "Did you mean padding.seconds?"),
        ("runtime=onxx", "Did you mean onnx?"),
        ("precision=fp61", "precision=fp61 is unknown"),
        ("padding.overflow=chunck", "Did you mean chunk?"),
        ("batch_size=0", "batch_size=0 cannot be used"),
        ("batch_size=2.5", "batch_size=2.5 cannot be used"),
        ("batch_size=", "batch_size="),
        ("repeats=many", "repeats=many cannot be used"),
        ("resume=maybe", "resume=maybe cannot be used"),
        ("data=manifest", "Set data.path="),
        ("threads=${cores}", "cores"),
        ("threads=(2", "Cannot read threads=(2"),
        ("~batch_size", "batch_size cannot be removed"),
        ("model=null", "model"),
        ("output=results", "Set output.dir"),
        ("output.dir=null", "Set output.dir"),
        ("output.dir=", "Set output.dir"),
        ("+batchsize=8", "Did you mean batch_size?"),
        ("--batch-size", "key=value"),
        ("--config-dir=nowhere", "a folder that exists"),
    ],
)
def test_a_mistake_gets_one_message(cli, override, message):
    cli("model=hf", "model.path=nowhere/", override).refused(message)
    assert STORE.runs() == []


def test_an_unknown_key_gets_its_nearest_matches_and_not_every_key(cli):
    cli("max_seconds=8").refused("Did you mean padding.max_seconds?")
    refusal = cli("zzz=8")
    refusal.refused("There is no key zzz")
    assert len(refusal.err) < 160


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("scenario.rate=4", "under scenario=offline. To use it, choose scenario=server."),
        ("scenario.chunk_seconds=1", "choose scenario=streaming."),
        ("model.url=http://127.0.0.1/v1", "choose model=api."),
    ],
)
def test_a_key_of_another_choice_names_that_choice(cli, override, advice):
    cli(override).refused(advice)


def test_a_target_that_has_moved_gets_its_new_name(cli):
    old, new = "speecheval.models.hf.HfModel", "speecheval.loaders.hf.loader.HfModel"
    write_text("mine/model/m.yaml", "name: m", f"_target_: {old}", "path: p")
    cli("--config-dir", "mine", "model=m").refused(f"Set model._target_ to {new}")


def test_a_callers_own_hydra_is_left_as_it_was(tmp_path):
    Path("theirs.yaml").write_text("answer: 42\n")
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert config_of("batch_size=3")["batch_size"] == 3
        assert compose("theirs").answer == 42


def test_a_second_composition_sees_new_files_and_variables_but_not_a_callers_changes(monkeypatch):
    config_of("batch_size=3")["model"]["path"] = "changed"
    assert config_of("batch_size=3")["model"]["path"] != "changed"
    for name in ("one", "two"):
        write_text("mine/decoding/own.yaml", f"name: {name}")
        assert config_of("--config-dir", "mine", "decoding=own")["decoding"]["name"] == name
        monkeypatch.setenv("OWN_LABEL", name)
        assert config_of("label='${oc.env:OWN_LABEL}'")["label"] == name


def test_a_path_without_a_layout_says_how_to_name_one(cli):
    cli("data.path=calls.csv").refused("data=manifest")
