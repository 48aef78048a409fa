"""The presets, and what `features=` does to a model's own front end."""

from dataclasses import fields, replace

import pytest
import yaml

from speecheval.errors import RequestError
from speecheval.features.config import PRESETS, FeatureChoice, FrontEndConfig
from speecheval.io.files import packaged
from tests.support.cli import ROOT

QUARTZNET = replace(PRESETS["nemo_legacy"], n_mels=64, win_length=320, normalize="none")


def test_auto_keeps_the_models_own_but_for_the_keys_given():
    assert FeatureChoice("auto", {"n_mels": 40}).resolve(QUARTZNET) == replace(QUARTZNET, n_mels=40)


def test_nemos_other_variant_changes_the_framing_alone():
    wanted = replace(QUARTZNET, name="nemo", edges="zero", frames="floor")
    assert FeatureChoice("nemo").resolve(QUARTZNET) == wanted


def test_naming_the_models_own_preset_changes_nothing():
    assert FeatureChoice("nemo_legacy").resolve(QUARTZNET) == QUARTZNET


def test_any_other_preset_is_taken_whole():
    assert FeatureChoice("jasper").resolve(PRESETS["nemo"]) == PRESETS["jasper"]


def test_a_front_end_is_never_guessed():
    with pytest.raises(RequestError, match="Set features= to one of: nemo, "):
        FeatureChoice().resolve(None)


@pytest.mark.parametrize(
    "changes",
    [
        {"hop_length": 0},
        {"win_length": 513},
        {"f_max": 9000.0},
        {"f_min": 8000.0},
        {"n_fft": 401},
        {"log_guard": 0.0},
        {"power": -1.0},
        {"scale": float("nan")},
        {"mel_scale": "kaldi"},
    ],
)
def test_impossible_settings_are_named(changes):
    with pytest.raises(RequestError, match=f"features.{min(changes)}"):
        FeatureChoice("nemo", changes).resolve(None)


def test_every_setting_and_preset_has_its_config_and_its_docs():
    folder, docs = packaged("conf") / "features", (ROOT / "docs" / "models.md").read_text("utf-8")
    keys = {field.name for field in fields(FrontEndConfig)} - {"name"}
    assert set(yaml.safe_load((folder / "_keys.yaml").read_bytes())) == keys
    assert {file.stem for file in folder.glob("[!_]*.yaml")} == {"auto", *PRESETS}
    assert [name for name in (*keys, *PRESETS) if f"`{name}`" not in docs] == []
