"""Small seeded models that NeMo builds and saves, and NeMo's own transcripts with them."""

import io
import tarfile
import tempfile
from pathlib import Path

import torch
import yaml

from speecheval.io.cache import cached_folder
from tests.support.data import babble
from tests.support.models import enliven
from tests.support.transducers import balance_joint

MODULES = "nemo.collections.asr.modules"
LABELS = [" ", *"abcenoy'."]
WIDTH = 32


def _convolutions(mels, **options):
    def block(**settings):
        plain = {"filters": WIDTH, "repeat": 1, "kernel": [5], "stride": [1], "dilation": [1]}
        return plain | {"dropout": 0.0, "residual": False} | options | settings

    blocks = [block(stride=[2]), block(repeat=2, residual=True), block(dilation=[2])]
    if "se" in options:
        blocks[1] |= {"stride": [2], "stride_last": True, "residual_mode": "stride_add"}
    elif not options:
        blocks[1] |= {"residual_dense": True}
    return {
        "_target_": f"{MODULES}.ConvASREncoder",
        "feat_in": mels,
        "activation": "relu",
        "conv_mask": True,
        "jasper": blocks,
    }


def _conformer(mels, subsampling, factor):
    return {
        "_target_": f"{MODULES}.ConformerEncoder",
        "feat_in": mels,
        "n_layers": 1,
        "n_heads": 2,
        "d_model": WIDTH,
        "subsampling": subsampling,
        "subsampling_factor": factor,
        "subsampling_conv_channels": 8,
        "conv_kernel_size": 9,
        "xscaling": False,
    }


# NeMo's class, the window in seconds, and the encoder.
RECIPES = {
    "jasper": ("EncDecCTCModel", 0.02, _convolutions(64)),
    "quartznet": ("EncDecCTCModel", 0.02, _convolutions(64, separable=True)),
    "citrinet": ("EncDecCTCModelBPE", 0.025, _convolutions(80, separable=True, se=True)),
    "conformer": ("EncDecCTCModelBPE", 0.025, _conformer(80, "striding", 4)),
    "fastconformer": ("EncDecCTCModelBPE", 0.025, _conformer(128, "dw_striding", 8)),
    "hybrid": ("EncDecHybridRNNTCTCBPEModel", 0.025, _conformer(80, "dw_striding", 8)),
}
TRANSDUCERS = {
    "rnnt": ("EncDecRNNTBPEModel", 0.025, _conformer(80, "dw_striding", 8)),
    "tdt": ("EncDecRNNTBPEModel", 0.025, _conformer(80, "dw_striding", 8)),
    "tdt_1_2_4": ("EncDecRNNTBPEModel", 0.025, _conformer(80, "dw_striding", 8)),
}
_DURATIONS = {"tdt": [0, 1, 2, 3], "tdt_1_2_4": [0, 1, 2, 4]}


def make_archive(family):
    """Return the family's .nemo file. NeMo stamps each with the time, so it is built only once."""
    key = [family, Path(__file__).read_text(encoding="utf-8")]
    folder = cached_folder("test-models", key, lambda to: _save(family, to / "model.nemo"))
    return folder / "model.nemo"


def _save(family, path):
    import sentencepiece
    from nemo.collections.asr import models
    from omegaconf import OmegaConf

    name, window_s, encoder = (RECIPES | TRANSDUCERS)[family]
    head = {"_target_": f"{MODULES}.ConvASRDecoder", "feat_in": WIDTH, "num_classes": -1}
    config = {
        "sample_rate": 16000,
        "preprocessor": {
            "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
            "n_fft": 512,
            "window_size": window_s,
            "features": encoder["feat_in"],
            "dither": 0.0,
            "pad_to": 0,
        },
        "encoder": encoder,
        "decoder": head | {"vocabulary": []},
    }
    with tempfile.TemporaryDirectory() as folder:
        if "BPE" in name:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(["the sun sets on the sea", "it's, still"]),
                vocab_size=26,
                model_prefix=f"{folder}/tokenizer",
                model_type="bpe",
                bos_id=-1,
                eos_id=-1,
                minloglevel=2,
            )
            Path(folder, "vocab.txt").write_text("unused\n")
            config["tokenizer"] = {"dir": folder, "type": "bpe"}
        else:
            config |= {"labels": LABELS, "decoder": head | {"vocabulary": LABELS}}
            config["decoder"]["num_classes"] = len(LABELS)
        if family == "hybrid":
            config["aux_ctc"] = {
                "decoder": config["decoder"],
                "decoding": {"strategy": "greedy_batch"},
            }
        if "RNNT" in name:
            config |= _transducer(_DURATIONS.get(family))
        model = getattr(models, name)(OmegaConf.create(config)).eval().requires_grad_(False)
        enliven(model.encoder)
        if family not in TRANSDUCERS:
            head = enliven(getattr(model, "ctc_decoder", model.decoder))
            head.decoder_layers[0].bias -= torch.tensor(_scores(model, babble(3)).mean(0))
        if "RNNT" in name:
            _enliven_transducer(model)
        model.save_to(str(path))


def _enliven_transducer(model):
    predictor, joint, blank = enliven(model.decoder), enliven(model.joint), model.decoder.blank_idx
    predictor.prediction["embed"].weight *= 12
    predictor.prediction["embed"].weight[blank] = 0
    joint.pred.weight *= 4
    audio = torch.tensor(babble(3))[None]
    frames, _ = model(input_signal=audio, input_signal_length=torch.tensor([audio.shape[1]]))
    predictions, _ = predictor.predict(torch.arange(blank)[None])
    activations = joint.enc(frames[0].T)[:, None] + joint.pred(predictions[0])
    balance_joint(joint.joint_net[-1], activations.relu(), blank)
    joint.joint_net[-1].bias[0] = -20  # Each library writes <unk> in its own way.


def _transducer(durations):
    return {
        "model_defaults": {"enc_hidden": WIDTH, "pred_hidden": 16},
        "decoder": {
            "_target_": f"{MODULES}.RNNTDecoder",
            "prednet": {"pred_hidden": 16, "pred_rnn_layers": 2},
        },
        "joint": {
            "_target_": f"{MODULES}.RNNTJoint",
            "jointnet": {"joint_hidden": 24, "activation": "relu", "dropout": 0.1},
            "num_extra_outputs": len(durations or ()),
        },
        "decoding": {
            "strategy": "greedy_batch",
            "greedy": {"max_symbols": 10},
            "durations": durations,
        },
        "loss": {"loss_name": "pytorch"},
    }


def _scores(model, waveform):
    signal, length = torch.tensor(waveform)[None], torch.tensor([len(waveform)])
    with torch.no_grad():
        output, frames, *_ = model(input_signal=signal, input_signal_length=length)
        if hasattr(model, "ctc_decoder"):
            output = model.ctc_decoder(encoder_output=output)
    return output[0, : frames[0]].numpy()


class Upstream:
    """Runs an archive with NeMo, one utterance at a time."""

    def __init__(self, archive, head="ctc"):
        from nemo.collections.asr.models import ASRModel

        self.model = ASRModel.restore_from(str(archive), map_location="cpu").eval()
        if hasattr(self.model, "ctc_decoder") and head == "ctc":
            self.model.change_decoding_strategy(decoder_type="ctc", verbose=False)

    def log_probabilities(self, waveform):
        return _scores(self.model.eval(), waveform)

    def search(self, waveform):
        """Run a transducer's own decoding. `transcribe` would first pad a short array to 1 s."""
        signal, length = torch.tensor(waveform)[None], torch.tensor([len(waveform)])
        with torch.no_grad():
            encoded = self.model(input_signal=signal, input_signal_length=length)
            return self.model.decoding.rnnt_decoder_predictions_tensor(*encoded)[0].text

    def transcript(self, waveform):
        (hyps,) = self.model.transcribe([waveform], verbose=False)
        return " ".join(hyps.text.split())


def repack(archive, path, change=None, members=None, mode="w"):
    """Copy an archive. `change` edits its config in place, and `members` adds or replaces files."""
    with tarfile.open(archive) as source:
        files = {Path(m.name).name: source.extractfile(m).read() for m in source if m.isfile()}
    if change:
        change(config := yaml.safe_load(files["model_config.yaml"]))
        files["model_config.yaml"] = yaml.safe_dump(config).encode()
    with tarfile.open(path, mode) as copy:
        for name, content in (files | (members or {})).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            copy.addfile(member, io.BytesIO(content))
    return path
