"""Every key is used, refused or warned of."""

import pytest

from speecheval.config.arguments import parse_arguments
from speecheval.config.compose import load_config
from speecheval.config.grid import expand_grid
from speecheval.errors import RequestError
from tests.support.cli import ROOT
from tests.support.corpora import write_text

OPTIONS = [
    (folder.name, file.stem)
    for folder in sorted((ROOT / "conf").iterdir())
    if folder.name in ("model", "data", "runtime", "padding", "normalizer")
    for file in sorted(folder.glob("[!_]*.yaml"))
    if file.stem != "function"
]
NEEDED = {"custom": ["model.vocabulary=v"], "fixed": ["padding.seconds=4"]}


def load(*words, command="evaluate"):
    return load_config(command, parse_arguments(words))


@pytest.mark.parametrize(("group", "option"), OPTIONS)
def test_an_option_is_quiet_with_its_own_keys_and_warns_of_any_other(group, option, caplog):
    path = [f"{group}.path=p"] * (group in ("model", "data") and option != "sample")
    words = [f"{group}={option}", *path, *NEEDED.get(option, [])]
    load(*words)
    assert not caplog.text
    load(*words, f"+{group}.beam_size=4")
    assert f"{group}.beam_size" in caplog.text


@pytest.mark.parametrize(
    "word", ["+model.head=ctc", "++data.columns.text=a", "+output.format=xlsx"]
)
def test_another_options_key_is_warned_of(word, caplog):
    load(word)
    assert "does not use" in caplog.text


def test_a_key_in_the_users_own_yaml_is_warned_of(caplog):
    write_text("mine/model/m.yaml", "defaults: [hf, _self_]", "path: p", "beam: 4")
    load("--config-dir", "mine", "model=m")
    assert "does not use model.beam" in caplog.text


def test_a_key_that_feeds_an_interpolation_is_used(caplog):
    config = load(
        "+root=/x", "+model.size=big", "model.path=${root}/${.size}", "+my.tag=t", "label=${my.tag}"
    )
    assert (config["model"]["path"], config["label"], caplog.text) == ("/x/big", "t", "")
    for word in ("+root=/x", "+my.tag=t"):
        with pytest.raises(RequestError, match="There is no key"):
            load(word)


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        ("choice(en,de)", ["en", "de"]), ("choice(no, 'a, b')", ["no", "a, b"]),
        ("range(1,3)", ["1", "2"]), ("choice(1)/a,b", ["choice(1)/a", "b"]),
    ],
)  # fmt: skip
def test_choice_and_range_sweep_text(value, wanted):
    cells = expand_grid(
        "evaluate", parse_arguments(["-m", "model=whisper", f"model.language={value}"])
    )
    assert [
        load_config("evaluate", cell.arguments)["model"]["language"] for cell in cells
    ] == wanted
