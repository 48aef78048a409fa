"""Each front end against the library that it stands for, alone and in a padded batch."""

from dataclasses import replace
from functools import partial

import librosa
import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from speecheval.features.config import PRESETS
from speecheval.features.front_end import FrontEnd
from speecheval.io.files import packaged
from tests.support.data import RATE, babble

# The largest difference allowed in any value; docs/models.md quotes these.
TOLERANCE = {"kaldi": 1e-2, "w2v_bert": 5e-3, "waveform": 1e-5}
USUAL_TOLERANCE = 1e-3


@pytest.fixture(scope="module", params=["sample", "librispeech"])
def speech(request):
    """Three utterances of which one ends on a whole hop, and one just past it."""
    sample = request.param == "sample"
    folder = packaged("data") if sample else request.getfixturevalue("librispeech")
    files = sorted(folder.rglob("*.flac"))[::7][:3]
    first, second, third = (soundfile.read(file, dtype="float32")[0] for file in files)
    return [first[: 160 * 101], second[: 160 * 77 + 1], third[: 4 * RATE - 23]]


def compute(config, waveforms):
    """Return each row's features, having checked that all beyond them is zero."""
    batch = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, waveforms)), batch_first=True)
    features, frames = FrontEnd(config)(batch, torch.tensor([len(x) for x in waveforms]))
    assert frames.tolist() == [config.rule(len(x)) for x in waveforms]
    assert features.shape[-1] == frames.max()
    assert not any(row[..., n:].any() for row, n in zip(features, frames, strict=True))
    return [row[..., :n].numpy() for row, n in zip(features, frames, strict=True)]


def assert_matches(config, oracle, speech):
    tolerance = TOLERANCE.get(config.name, USUAL_TOLERANCE)
    for audio, batched in zip(speech, compute(config, speech), strict=True):
        wanted = oracle(audio)
        for found in (batched, *compute(config, [audio])):
            np.testing.assert_allclose(found, wanted, atol=tolerance, rtol=0, strict=False)


def by_librosa(audio, *, window, mels, pad_mode, guard, frames):
    """NeMo's recipe and DeepLearningExamples', in double precision."""
    audio = audio.astype("float64")
    power = librosa.feature.melspectrogram(
        y=np.append(audio[0], audio[1:] - 0.97 * audio[:-1]),
        sr=RATE,
        n_fft=512,
        hop_length=160,
        win_length=window,
        window=np.hanning(window),
        n_mels=mels,
        pad_mode=pad_mode,
    )
    logs = np.log(power + guard)[:, : frames(len(audio))]
    return (logs - logs.mean(1, keepdims=True)) / (logs.std(1, ddof=1, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    ("preset", "window", "mels", "pad_mode", "guard", "frames"),
    [
        ("nemo", 400, 80, "constant", 2**-24, lambda n: n // 160),
        ("nemo_legacy", 400, 80, "reflect", 2**-24, lambda n: n // 160 + 1),
        ("jasper", 320, 64, "reflect", 1e-20, lambda n: -(-n // 160)),
    ],
)
def test_librosa(speech, preset, window, mels, pad_mode, guard, frames):
    oracle = partial(
        by_librosa, window=window, mels=mels, pad_mode=pad_mode, guard=guard, frames=frames
    )
    assert_matches(PRESETS[preset], oracle, speech)


@pytest.mark.parametrize(
    ("extractor", "settings", "preset"),
    [
        ("ParakeetFeatureExtractor", {}, "nemo"),
        ("ParakeetFeatureExtractor", {"feature_size": 128}, "nemo"),
        ("WhisperFeatureExtractor", {}, "whisper"),
        ("WhisperFeatureExtractor", {"feature_size": 128}, "whisper"),
        ("SeamlessM4TFeatureExtractor", {}, "w2v_bert"),
        ("Wav2Vec2FeatureExtractor", {}, "waveform"),
        ("Wav2Vec2FeatureExtractor", {"do_normalize": False}, "waveform"),
    ],
)
def test_transformers_extractors(speech, extractor, settings, preset):
    import transformers

    from speecheval.loaders.hf.loader import translate_front_end

    theirs = getattr(transformers, extractor)(**settings)
    config = translate_front_end(theirs.to_dict())
    assert config.name == preset
    assert settings or config == PRESETS[preset]

    def oracle(audio):
        options = {"padding": "longest"} if preset == "whisper" else {}
        found = theirs(audio, sampling_rate=RATE, return_tensors="pt", **options)
        values = found[theirs.model_input_names[0]][0].numpy()
        if preset in ("whisper", "waveform"):
            return values
        return values[found["attention_mask"][0].numpy().astype(bool)].T

    assert_matches(config, oracle, speech)


@pytest.mark.parametrize("snip", [False, True])
def test_kaldi(speech, snip):
    import kaldi_native_fbank

    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges = 0, snip
    options.mel_opts.num_bins, options.mel_opts.high_freq = 80, -400

    def oracle(audio):
        fbank = kaldi_native_fbank.OnlineFbank(options)
        fbank.accept_waveform(RATE, audio)
        fbank.input_finished()
        return np.stack([fbank.get_frame(index) for index in range(fbank.num_frames_ready)], 1)

    config = replace(PRESETS["kaldi"], framing="kaldi_snip" if snip else "kaldi")
    assert_matches(config, oracle, speech)


def test_htk_bands_of_a_magnitude_spectrum(speech):
    config = replace(
        PRESETS["whisper"],
        n_mels=40,
        mel_scale="htk",
        mel_norm="none",
        f_min=60.0,
        f_max=7000.0,
        power=1.0,
        log="add",
        log_guard=1e-3,
    )

    def oracle(audio):
        mels = librosa.feature.melspectrogram(
            y=audio,
            sr=RATE,
            n_fft=400,
            hop_length=160,
            n_mels=40,
            htk=True,
            norm=None,
            fmin=60,
            fmax=7000,
            power=1,
            pad_mode="reflect",
        )
        return np.log(mels + 1e-3)[:, : len(audio) // 160]

    assert_matches(config, oracle, speech)


@given(st.sampled_from(sorted(PRESETS)), st.lists(st.integers(0, 900), min_size=2, max_size=3))
def test_short_rows_get_the_same_features_in_any_batch(preset, extras):
    # Normalising over a frame or two would only magnify rounding.
    config = replace(PRESETS[preset], normalize="none")
    waveforms = [babble(0.1, n)[: config.rule.shortest(1) + n] for n in extras]
    for audio, batched in zip(waveforms, compute(config, waveforms), strict=True):
        np.testing.assert_allclose(batched, compute(config, [audio])[0], atol=1e-3)


@pytest.mark.parametrize("config", PRESETS.values(), ids=PRESETS)
def test_silence_and_a_lone_frame_stay_finite(config):
    lone = babble(0.1)[: config.rule.shortest(1)]
    assert all(np.isfinite(x).all() for x in compute(config, [np.zeros(RATE, "float32"), lone]))
