"""transformers' Whisper transcripts, seeded checkpoints, and an export in optimum's layout."""

import json
import shutil

import torch
import transformers

from tests.support.data import RATE
from tests.support.models import enliven


def by_transformers(folder, waveforms, batch_size=1, **options):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        folder, dtype=torch.float32
    )
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    names, texts = sorted(waveforms, key=lambda name: len(waveforms[name])), []
    long_form = (
        {"truncation": False, "padding": "longest"} if "return_timestamps" in options else {}
    )
    for first in range(0, len(names), batch_size):
        inputs = processor(
            [waveforms[name] for name in names[first : first + batch_size]],
            sampling_rate=RATE,
            return_tensors="pt",
            return_attention_mask=True,
            **long_form,
        )
        texts += processor.batch_decode(model.generate(**inputs, **options), True)
    return {name: " ".join(text.split()) for name, text in zip(names, texts, strict=True)}


def save_variant(source, folder, sizes=None, seed=4, **generation):
    """Make a Whisper from a seeded one's settings, with timestamps and rows that end unevenly."""
    shutil.copytree(source, folder)
    config = transformers.WhisperConfig.from_pretrained(source)
    config.update(
        {"vocab_size": config.vocab_size + 1501, "decoder_attention_heads": 2, **(sizes or {})}
    )
    config.tie_word_embeddings, config.encoder_ffn_dim = False, 1024
    model = enliven(transformers.WhisperForConditionalGeneration(config), seed)
    decoder, head = model.model.decoder, model.proj_out.weight
    for layer in decoder.layers:
        layer.encoder_attn.q_proj.weight *= 20
        layer.encoder_attn.out_proj.weight *= 6
    decoder.embed_tokens.weight *= 8
    decoder.embed_positions.weight *= 8
    model.model.encoder.embed_positions.weight *= 0.1
    head[:-1501] *= 12
    head[-1501:] *= 6
    head[config.eos_token_id] *= 1.2
    model.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(config.num_mel_bins).save_pretrained(folder)
    settings = json.loads((source / "generation_config.json").read_text())
    settings["max_length"] = 24
    settings["begin_suppress_tokens"] = [settings["suppress_tokens"].pop(0), 3]
    settings = {k: v for k, v in (settings | generation).items() if v is not None}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    return folder


class _OptimumDecoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, *given):
        """Take the encoder's output, or else one layer's past and the token's position."""
        own, cross = transformers.DynamicCache(), transformers.DynamicCache()
        hidden, position = given[0], None
        if given[1:]:
            own.update(*given[:2], 0), cross.update(*given[2:4], 0)
            hidden, position = given[2].transpose(1, 2).flatten(2), given[4][None]
        cache = transformers.EncoderDecoderCache(own, cross)
        decoder = self.model.model.decoder
        found = decoder(tokens, None, hidden, cache, position_ids=position, use_cache=True)
        layers = [own.layers[0]] if given[1:] else [own.layers[0], cross.layers[0]]
        return self.model.proj_out(found[0]), *(
            t for each in layers for t in (each.keys, each.values)
        )


def save_like_optimum(source, folder):
    """Write transformers' own forward passes of a one-layer model, under optimum's names."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        source, attn_implementation="eager"
    )
    decoder, names = (
        _OptimumDecoder(model),
        [f"0.{side}.{kind}" for side in ("decoder", "encoder") for kind in ("key", "value")],
    )
    features, tokens = torch.ones(2, 80, 3000), torch.ones(2, 1).long()
    first = {"input_ids": tokens, "encoder_hidden_states": model.model.encoder(features)[0]}
    past = dict(
        zip((f"past_key_values.{n}" for n in names), decoder(*first.values())[1:], strict=True)
    )
    present = ["logits", *(f"present.{name}" for name in names)]
    later = {"input_ids": tokens, **past, "cache_position": torch.ones(1).long()}
    parts = {
        "encoder": (model.model.encoder, {"input_features": features}, ["last_hidden_state"]),
        "decoder": (decoder, first, present),
        "decoder_with_past": (decoder, later, present[:3]),
    }
    for name, (module, inputs, outputs) in parts.items():
        axes = {each: {0: "batch_size"} for each in (*inputs, *outputs) if each != "cache_position"}
        for each in [each for each in axes if ".decoder." in each]:
            axes[each][2] = f"{each[:4]}_length"
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            folder / f"{name}_model.onnx",
            dynamo=False,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
        )
    return folder
