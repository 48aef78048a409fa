"""`model=nemo` against the toolkit itself."""

import io
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from speecheval.features.config import PRESETS
from speecheval.features.front_end import FrontEnd
from speecheval.loaders.nemo.archive import open_member
from speecheval.loaders.nemo.loader import NemoModel
from tests.support import families
from tests.support.cli import forbid, read_rows, spawn
from tests.support.data import babble, write_corpus
from tests.support.families import LeavesMark, assert_matches, load, refusal, run
from tests.support.nemo import MODULES, RECIPES, WIDTH, Upstream, make_archive, repack

# Importing NeMo alone takes longer than most files of tests.
pytestmark = pytest.mark.slow
# The hybrid's encoder is a FastConformer too.
EXPORTED = [family for family in RECIPES if family != "fastconformer"]


def named(archive):
    return ["model=nemo", f"model.path={archive}"]


@pytest.fixture(scope="module")
def tiny_corpus(tmp_path_factory):
    """NeMo's `transcribe` would pad anything under a second."""
    return write_corpus(tmp_path_factory.mktemp("corpus"), (1.3, 1.0, 2.41, 1.7, 1.113))


@pytest.fixture
def variant(tmp_path):
    def make(family="quartznet", name="variant.nemo", **options):
        return str(repack(make_archive(family), tmp_path / name, **options))

    return make


@pytest.mark.parametrize(
    ("family", "runtime"), [(f, "torch") for f in RECIPES] + [(f, "onnx") for f in EXPORTED]
)
def test_each_family_is_exact_in_a_padded_batch(family, runtime, tiny_corpus):
    archive = make_archive(family)
    words = [*named(archive), f"runtime={runtime}", "batch_size=4"]
    assert assert_matches(Upstream(archive), tiny_corpus, *words).row["padding_safe"] is True


@pytest.mark.parametrize("family", EXPORTED)
def test_each_family_builds_under_tensorrt_rtx(family, cli, tmp_path):
    families.assert_builds_under_tensorrt_rtx(cli, tmp_path, *named(make_archive(family)))


def test_a_warm_onnx_run_imports_neither_nemo_nor_transformers(tiny_corpus):
    words = [*named(make_archive("quartznet")), "runtime=onnx", "device=cpu"]
    run(tiny_corpus, *words)
    prelude = forbid("nemo", "transformers", "onnxscript") + "; import torch; del torch.load"
    outcome = spawn(*words, "data=manifest", f"data.path={tiny_corpus}", prelude=prelude)
    assert outcome.status == 0, outcome.err
    assert len({(row["cer"], row["model_hash"]) for row in read_rows()}) == 1


def test_nemos_own_export_is_read_and_its_missing_masks_are_noticed(tiny_corpus, tmp_path, caplog):
    archive = make_archive("quartznet")
    model = Upstream(archive).model
    model.export(str(tmp_path / "bare.onnx"))
    (tmp_path / "labels.txt").write_text("\n".join(model.decoder.vocabulary))
    (tmp_path / "config.json").write_text('{"model_type": "nemo-conformer-ctc"}')
    words = [
        "model=onnx",
        "model.path=bare.onnx",
        "model.vocabulary=labels.txt",
        "features.n_mels=64",
        "features.win_length=320",
    ]
    assert_matches(Upstream(archive), tiny_corpus, *words)
    assert run(tiny_corpus, *words, "batch_size=7").row["padding_safe"] is False
    assert "Padding changes this model's output" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"normalize": "all_features", "window": "hamming", "preemph": None, "n_fft": None},
        {"normalize": "NA", "mag_power": 1.0, "lowfreq": 50, "highfreq": 7000, "mel_norm": None},
        {"log_zero_guard_type": "clamp", "log_zero_guard_value": "eps", "window_stride": 0.0125},
        {"sample_rate": 8000, "n_fft": 256, "window": "blackman"},
    ],
)
def test_the_preprocessors_settings_are_followed(variant, settings):
    from nemo.collections.asr.modules import AudioToMelSpectrogramPreprocessor

    archive = variant(change=lambda config: config["preprocessor"].update(settings))
    theirs = AudioToMelSpectrogramPreprocessor(**{"n_fft": 512, "pad_to": 0} | settings).eval()
    batch = torch.tensor(np.stack([babble(1), np.pad(babble(0.61, 1), (0, 6240))]))
    lengths = torch.tensor([16000, 9760])
    wanted, wanted_frames = theirs(input_signal=batch, length=lengths)
    found, frames = FrontEnd(load(NemoModel(archive)).spec.front_end)(batch, lengths)
    assert frames.tolist() == wanted_frames.tolist()
    np.testing.assert_allclose(found, wanted[:, :, : frames[0]], atol=1e-3)


@pytest.mark.parametrize(
    ("version", "preset"),
    [
        (None, "nemo_legacy"),
        ("1.23.0", "nemo_legacy"),
        ("2.4.1", "nemo_legacy"),
        ("2.5.0rc0", "nemo"),
        ("2.10.0", "nemo"),
    ],
)
def test_the_front_end_is_that_of_the_version_that_trained_the_model(variant, version, preset):
    archive = variant(change=lambda config: config.update(nemo_version=version))
    wanted = replace(PRESETS[preset], n_mels=64, win_length=320)
    assert load(NemoModel(archive)).spec.front_end == wanted


def test_the_first_releases_archives_load(variant, tiny_corpus):
    def respell(config):
        for part in ("preprocessor", "encoder", "decoder"):
            config[part] = {"cls": config[part].pop("_target_"), "params": config[part]}

    old = run(tiny_corpus, *named(variant(change=respell, mode="w:gz")))
    assert old.transcripts == run(tiny_corpus, *named(make_archive("quartznet"))).transcripts


def test_an_archive_writes_nothing(variant, tmp_path):
    (tmp_path / "inner").mkdir()
    strays = {"../stray": b"x", str(tmp_path / "absolute"): b"x"}
    load(NemoModel(variant(name="inner/m.nemo", members=strays))).encoder.module()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["inner", "m.nemo"]


def test_pickled_objects_need_an_opt_in(variant, tmp_path):
    weights = Upstream(make_archive("quartznet")).model.state_dict()
    torch.save(weights | {"extra": LeavesMark(tmp_path / "mark")}, stream := io.BytesIO())
    archive = variant(members={"model_weights.ckpt": stream.getvalue()})
    assert "model.allow_pickle=true" in refusal(NemoModel(archive))
    assert not (tmp_path / "mark").exists()
    load(NemoModel(archive, allow_pickle=True)).encoder.module()
    assert (tmp_path / "mark").exists()


def test_a_foreign_class_needs_an_opt_in(variant, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_encoder.py").write_text(
        f"from {MODULES} import ConvASREncoder\nopen('mark', 'w').close()\n"
        "class Encoder(ConvASREncoder): pass\n"
    )
    archive = variant(change=lambda c: c["encoder"].update(_target_="own_encoder.Encoder"))
    assert "model.trust_remote_code=true" in refusal(NemoModel(archive))
    assert not (tmp_path / "mark").exists()
    module = load(NemoModel(archive, trust_remote_code=True)).encoder.module()
    assert type(module.encoder).__name__ == "Encoder"


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("quartznet", lambda c: c["decoder"].pop("vocabulary"), "not a CTC model"),
        ("quartznet", lambda c: c.pop("encoder"), "not a speech recognition model"),
        ("quartznet", lambda c: c["decoder"]["vocabulary"].pop(), "NeMo cannot build"),
        ("quartznet", lambda c: c["preprocessor"].update(features=80), "80 mel bins"),
        ("quartznet", lambda c: c["preprocessor"].update(frame_splicing=3), "frame_splicing=3"),
        ("quartznet", lambda c: c["encoder"]["jasper"].pop(), "does not fit the network"),
    ],
)
def test_an_archive_that_does_not_fit_is_explained(variant, family, change, message):
    assert message in refusal(NemoModel(variant(family, change=change)))


def test_a_truncated_archive_is_named(tmp_path):
    content = make_archive("quartznet").read_bytes()
    (tmp_path / "half.nemo").write_bytes(content[: len(content) // 2])
    assert "half.nemo is no .nemo archive, or is truncated" in refusal(NemoModel("half.nemo"))


def test_a_name_from_the_catalogue_is_downloaded_once(monkeypatch, empty_cache, shared_cache):
    fetched = []
    with monkeypatch.context() as patch:
        patch.setenv("SPEECHEVAL_CACHE", str(shared_cache))
        content = make_archive("quartznet").read_bytes()

    def download(url, sha256, partial):
        fetched.append(url)
        partial.write_bytes(content)

    monkeypatch.setattr("speecheval.io.download.download", download)
    name = "stt_en_conformer_ctc_small"
    assert load(NemoModel(name)).digest == load(NemoModel(name)).digest
    assert [url.rpartition("/")[2] for url in fetched] == [f"{name}.nemo"]
    assert f"Did you mean {name}?" in refusal(NemoModel("stt_en_conformer_ctc_smal"))


def test_without_the_toolkit_the_extra_is_named(variant, monkeypatch):
    archive = variant(change=lambda config: config.update(name="never described"))
    monkeypatch.setitem(sys.modules, "nemo.core.classes", None)
    assert "needs the 'nemo' extra" in refusal(NemoModel(archive))


def test_stock_leaves_nemos_modules_as_they_are(tiny_corpus, monkeypatch):
    monkeypatch.setattr("speecheval.loaders.nemo.modules.NemoNetwork.prepared", None)
    words = [*named(archive := make_archive("quartznet")), "model.implementation=stock"]
    assert assert_matches(Upstream(archive), tiny_corpus, *words).row["implementation"] == "stock"


def test_a_model_with_nemos_adapters_is_refused_by_name(tmp_path):
    from nemo.collections.asr.models import ASRModel
    from nemo.collections.common.parts.adapter_modules import LinearAdapterConfig

    model = ASRModel.restore_from(str(make_archive("conformer")), map_location="cpu")
    model.replace_adapter_compatible_modules()
    model.add_adapter("medical", LinearAdapterConfig(in_features=WIDTH, dim=4))
    model.save_to(path := str(tmp_path / "adapted.nemo"))
    assert "saved with NeMo adapters (medical)" in refusal(NemoModel(path))


def test_weights_outside_the_networks_are_not_left_out_in_silence(variant, caplog):
    with open_member(make_archive("quartznet"), "model_weights.ckpt") as stream:
        weights = torch.load(stream)
    torch.save(weights | {"enhancer.weight": torch.ones(1)}, buffer := io.BytesIO())
    extended = variant(members={"model_weights.ckpt": buffer.getvalue()})
    assert "has weights in enhancer" in refusal(NemoModel(extended))
    twice = variant(name="twice.nemo", members={"new/model_weights.ckpt": buffer.getvalue()})
    assert "several files named model_weights.ckpt" in refusal(NemoModel(twice))
    load(NemoModel(variant(name="more.nemo", members={"ema.ckpt": buffer.getvalue()})))
    assert "not evaluated: ema.ckpt" in caplog.text
