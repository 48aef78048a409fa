"""A job is a value: it is varied, pickled and stored without composing it again."""

import pickle
from dataclasses import replace

import pytest

from speecheval.batching.padding import Padding
from speecheval.config.arguments import parse_arguments, parse_settings
from speecheval.config.objects import checked
from speecheval.config.spec import JobSpec
from speecheval.errors import RequestError
from speecheval.results.run import Run
from tests.support.cli import ROOT
from tests.support.corpora import write_text
from tests.support.jobs import job_of


@pytest.mark.parametrize(
    ("typed", "settings"),
    [
        ([], {"runtime": "onnx", "precision": "int8", "data.sample_size": 40, "resume": True}),
        (["runtime=onnx", "runtime.arena=false"], {"runtime": "openvino", "threads": 2}),
        (["runtime=onnx", "batch_size=4"], {"runtime": "auto", "batch_size": 8}),
        (["data.limit=3"], {"data": "manifest", "data.path": "calls (1)/it's.jsonl"}),
        (["label=${data.name}", "output.dir=a/${label}"], {"data": "librispeech"}),
        ([], {"model": "onnx", "model.path": "m.onnx", "padding.buckets": [2, 4]}),
        ([], {"runtime.provider_options.level": 1, "data.group_by": "a b", "threads": None}),
    ],
)
def test_a_varied_job_is_the_job_that_its_overrides_compose(typed, settings):
    job = job_of(*typed)
    varied = job.with_settings(settings)
    assert varied.to_config() == job_of(*varied.overrides).to_config() != job.to_config()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 0}, "batch_size=0 cannot be used"),
        ({"batch_sise": 2}, "Did you mean batch_size?"),
        ({"runtime.arna": False}, "Did you mean runtime.arena?"),
        ({"runtime": "onxx"}, "Did you mean onnx?"),
        ({"data": "manifest"}, "data.path has no default"),
        ({"+data.beam": 4}, "does not use data.beam"),
        ({"calibration": "dev"}, "Set precision=int8"),
    ],
)
def test_settings_are_checked_as_on_the_command_line(settings, message):
    with pytest.raises(RequestError, match=message):
        job_of().with_settings(settings)


def test_typed_text_is_read_as_on_the_command_line():
    typed = ["threads=2", "data.path=1e3", "padding.buckets=[1,2]", "label=null"]
    assert list(parse_settings(typed).values()) == [2, "1e3", [1, 2], None]
    with pytest.raises(RequestError, match="several values"):
        parse_settings(["threads=1,2"])


def test_a_replaced_field_survives_later_settings():
    job = replace(job_of("threads=1"), threads=4, keep=False).with_settings({"runtime": "onnx"})
    assert (job.threads, job.keep, job.runtime.name) == (4, False, "onnx")


def test_a_new_member_keeps_an_experiments_keys_and_brings_its_own_global_keys():
    write_text("mine/experiment/e.yaml", "# @package _global_", "data: {limit: 5}")
    write_text(
        "mine/data/calls.yaml",
        "# @package _global_",
        "data: {name: calls, _target_: speecheval.corpus.readers.stm.Stm, path: c.stm, limit: 9}",
        "model: {language: tr, revision: v2}",
    )
    typed = ["--config-dir", "mine", "experiment=e", "model.language=fi"]
    job = JobSpec.compose(parse_arguments(typed), in_sweep=True).with_settings({"data": "calls"})
    assert (job.data.name, job.data.get("limit")) == ("calls", 5)
    assert (job.model.get("language"), job.model.get("revision")) == ("fi", "v2")


def test_null_gives_the_default_and_without_takes_keys_back():
    assert job_of("batch_size=null").batch_size == job_of().batch_size == 1
    job = JobSpec.compose(parse_arguments(["margin=0.1", "resume=true", "warmup=0"]), "tune")
    plain = job.without("margin", "resume")
    assert (job.extra["margin"], "margin" in plain.to_config()) == (0.1, False)
    assert (plain.resume, plain.overrides) == (False, ["warmup=0"])


def test_the_default_padding_of_an_object_is_that_of_the_config():
    assert checked(Padding, job_of().padding.to_config()) == Padding()


def test_a_job_survives_pickling_and_storing():
    job = job_of("runtime=onnx", "data.limit=2", "label=7")
    assert pickle.loads(pickle.dumps(job)) == job
    stored = JobSpec.from_run(job.save_failure("failed", "No good."))
    assert (stored.to_config(), stored.overrides) == (job.to_config(), job.overrides)


@pytest.mark.parametrize("schema", [1, 2])
def test_a_released_run_becomes_a_job(schema):
    run = Run.open(min((ROOT / f"tests/released/schema-{schema}/runs").iterdir()))
    job = JobSpec.from_run(run)
    assert (job.decoding.name, job.scenario.name, job.shards) == ("greedy", "offline", 1)
    assert job.model.build().path == run.row["model_path"]
