"""Seeded checkpoints for the gpu suite and the GPU benchmark, at full size or tiny.

They are made with transformers alone: no hub, and no audio library.
"""

import shutil
import tempfile
from pathlib import Path

import torch
import transformers

from speecheval.features.config import PRESETS
from speecheval.io.cache import cached_folder
from tests.support.data import babble
from tests.support.hardware import features_of
from tests.support.models import enliven, save_whisper
from tests.support.transducers import balance_joint
from tests.support.whisper import save_variant

_TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}
_TINY_CONFORMER = _TINY | {"subsampling_conv_channels": 8}
_TINY_WAV2VEC2 = _TINY | {"conv_dim": (16,) * 7, "num_conv_pos_embeddings": 16}
# About as many as Whisper gives for an utterance of LibriSpeech, with its prompt.
_WHISPER_TOKENS = 32


def seeded_checkpoint(architecture, *, tiny):
    """Return the folder of a checkpoint, which is made once and then cached."""

    def save(folder):
        transformers.logging.disable_progress_bar()
        _WRITERS[architecture](folder, tiny)

    return cached_folder("seeded", [architecture, tiny], save)


def _save_parakeet(folder, tiny):
    """transformers' default configurations are those of the published models."""
    config = transformers.ParakeetCTCConfig(encoder_config=_TINY_CONFORMER if tiny else {})
    enliven(transformers.ParakeetForCTC(config)).save_pretrained(folder)


def _save_wav2vec2(folder, tiny):
    config = transformers.Wav2Vec2Config(**(_TINY_WAV2VEC2 if tiny else {}))
    enliven(transformers.Wav2Vec2ForCTC(config)).save_pretrained(folder)


def _save_tdt(folder, tiny):
    """The joint is balanced, so that the search emits a few tokens a second, as on speech."""
    small = {"vocab_size": 33, "blank_token_id": 32, "decoder_hidden_size": 32}
    config = transformers.ParakeetTDTConfig(
        encoder_config=_TINY_CONFORMER if tiny else {}, **(small if tiny else {})
    )
    model, blank = enliven(transformers.ParakeetForTDT(config)), config.blank_token_id
    # Scale the predictor up, so that a wrong state visibly changes the output.
    model.decoder.embedding.weight *= 2 * config.decoder_hidden_size**0.5
    model.decoder.decoder_projector.weight *= 4
    features = features_of(babble(3), PRESETS["nemo"])
    frames = model.get_audio_features(features.transpose(1, 2)).pooler_output[0]
    predictions = model.decoder(torch.arange(32)[None])[0]
    balance_joint(model.joint.head, (frames[:, None] + predictions).relu(), blank)
    # transformers' search has no limit of tokens on a frame, so a duration of 0 is made rare.
    model.joint.head.bias[config.vocab_size] -= 2
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=blank,
        pad_token_id=config.pad_token_id,
        suppress_tokens=list(range(config.vocab_size, model.joint.head.out_features)),
    )
    model.save_pretrained(folder)


def _save_whisper(folder, tiny):
    """The tiny model's utterances end at different steps.

    The full one has whisper-base's sizes and never gives the end token, so that every
    implementation decodes the same number of tokens.
    """
    if tiny:
        with tempfile.TemporaryDirectory() as scratch:
            variant = save_variant(save_whisper(Path(scratch)), Path(scratch, "variant"))
            shutil.copytree(variant, folder, dirs_exist_ok=True)
        return
    end, start, english, transcribe, no_timestamps = special = range(51860, 51865)
    names = ["endoftext", "startoftranscript", "en", "transcribe", "notimestamps"]
    special_tokens = [f"<|{name}|>" for name in names]
    tokens = [*(f"\u0120{index}" for index in range(end)), *special_tokens]
    ids = {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end}
    config = transformers.WhisperConfig(
        d_model=512,
        encoder_layers=6,
        decoder_layers=6,
        encoder_attention_heads=8,
        decoder_attention_heads=8,
        encoder_ffn_dim=2048,
        decoder_ffn_dim=2048,
        begin_suppress_tokens=None,
        decoder_start_token_id=start,
        **ids,
    )
    model = enliven(transformers.WhisperForConditionalGeneration(config))
    model.generation_config = transformers.GenerationConfig(
        max_length=_WHISPER_TOKENS,
        suppress_tokens=list(special),
        is_multilingual=True,
        lang_to_id={"<|en|>": english},
        task_to_id={"transcribe": transcribe},
        no_timestamps_token_id=no_timestamps,
        decoder_start_token_id=start,
        **ids,
    )
    model.save_pretrained(folder)
    tokenizer = transformers.WhisperTokenizer({token: i for i, token in enumerate(tokens)}, [])
    tokenizer.add_special_tokens({"extra_special_tokens": special_tokens})
    tokenizer.save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)


_WRITERS = {
    "parakeet": _save_parakeet,
    "wav2vec2": _save_wav2vec2,
    "parakeet_tdt": _save_tdt,
    "whisper": _save_whisper,
}
