"""Small seeded transducers, as transformers and icefall make them, and transformers' search."""

import torch
from torch import nn

from tests.support.data import babble
from tests.support.models import PIECES, enliven, save_parakeet_processor

WIDTH = 32


def balance_joint(head, activations, blank):
    """Let every token and duration win now and then, and the blank about half of the time."""
    head.weight *= 4
    head.bias -= head(activations).flatten(0, -2).mean(0)
    scores = head(activations).flatten(0, -2)
    others = scores[:, : blank + 1 if blank else None].max(1).values
    head.bias[blank] += (others - scores[:, blank]).median()


def save_transducer(folder, kind):
    """`kind` is RNNT or TDT. The pieces <unk> and <pad> are special, and do get emitted."""
    import transformers

    pieces, blank = [*PIECES, "<blank>"], len(PIECES)
    encoder = {
        "hidden_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "intermediate_size": 256,
        "subsampling_conv_channels": 16,
        "scale_input": False,
    }
    config = getattr(transformers, f"Parakeet{kind}Config")(
        vocab_size=len(pieces),
        blank_token_id=blank,
        pad_token_id=blank - 1,
        decoder_hidden_size=WIDTH,
        encoder_config=encoder,
    )
    model = enliven(getattr(transformers, f"ParakeetFor{kind}")(config))
    model.decoder.embedding.weight *= 12
    model.decoder.decoder_projector.weight *= 4
    extractor = transformers.ParakeetFeatureExtractor()
    inputs = extractor(babble(3), sampling_rate=16000, return_tensors="pt")
    frames = model.get_audio_features(**inputs).pooler_output[0]
    predictions = model.decoder(torch.arange(len(pieces))[None])[0]
    balance_joint(model.joint.head, (frames[:, None] + predictions).relu(), blank)
    # transformers' TDT has no limit of tokens on a frame, and could stay on one frame forever.
    model.joint.head.bias[len(pieces) : len(pieces) + 1] -= 2
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=blank,
        pad_token_id=blank - 1,
        suppress_tokens=list(range(len(pieces), model.joint.head.out_features)) or None,
    )
    model.save_pretrained(folder)
    save_parakeet_processor(folder, extractor, pieces)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<blank>"]})
    processor = transformers.ParakeetProcessor(extractor, tokenizer, decoder_type=kind.lower())
    processor.save_pretrained(folder)
    return folder


class Upstream:
    """transformers' own `generate`: fp32, one utterance at a time."""

    def __init__(self, folder):
        import transformers

        name = transformers.AutoConfig.from_pretrained(folder).architectures[0]
        self.model = getattr(transformers, name).from_pretrained(folder, dtype=torch.float32)
        self.processor = transformers.AutoProcessor.from_pretrained(folder)

    def decode(self, waveform):
        """Return the text, and each token with its start and end in seconds."""
        inputs = self.processor(waveform, sampling_rate=16000, return_tensors="pt")
        with torch.no_grad():
            found = self.model.generate(**inputs, max_new_tokens=len(waveform) // 100)
        (text,), (tokens,) = self.processor.decode(
            found.sequences, durations=found.durations, skip_special_tokens=True
        )
        return " ".join(text.split()), tokens

    def transcript(self, waveform):
        return self.decode(waveform)[0]


class _Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.subsampling = nn.Conv1d(80, WIDTH, 9, stride=4)

    def forward(self, x, x_lens):
        frames = self.subsampling(x.transpose(1, 2)).transpose(1, 2)
        return frames.sin(), (x_lens - 9) // 4 + 1


class _StatelessPredictor(nn.Module):
    def __init__(self, tokens):
        super().__init__()
        self.embedding, self.mix = nn.Embedding(tokens, WIDTH), nn.Conv1d(WIDTH, WIDTH, 2)

    def forward(self, y):
        embedded = self.embedding(y.clamp(min=0)) * (y >= 0)[..., None]
        return 4 * self.mix(embedded.transpose(1, 2))[:, :, 0]


class _Joiner(nn.Module):
    def __init__(self, tokens):
        super().__init__()
        self.head = nn.Linear(WIDTH, tokens)

    def forward(self, encoder_out, decoder_out):
        return self.head((encoder_out + decoder_out).tanh())


def set_metadata(path, **metadata):
    import onnx

    model = onnx.load(path)
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)


def save_icefall(folder, ending=".onnx"):
    """Write three graphs with the tensors and the metadata of icefall's Zipformer export."""
    tokens = ["<blk>", "<sos/eos>", *PIECES[:-1]]
    encoder, predictor = enliven(_Encoder()), enliven(_StatelessPredictor(len(tokens)))
    encoder.subsampling.weight *= 0.3
    joiner = enliven(_Joiner(len(tokens)))
    noise = torch.randn((500, WIDTH), generator=torch.Generator().manual_seed(0))
    balance_joint(joiner.head, noise.tanh(), 0)
    joiner.head.bias[1] = -20
    frame = torch.ones(2, WIDTH)
    parts = {
        "encoder": (
            encoder,
            {"x": torch.ones(2, 50, 80), "x_lens": torch.tensor([50, 40])},
            ["encoder_out", "encoder_out_lens"],
        ),
        "decoder": (predictor, {"y": torch.ones(2, 2).long()}, ["decoder_out"]),
        "joiner": (joiner, {"encoder_out": frame, "decoder_out": frame}, ["logit"]),
    }
    for name, (module, inputs, outputs) in parts.items():
        axes = {each: {0: "N"} for each in (*inputs, *outputs)}
        axes |= {"x": {0: "N", 1: "T"}, "encoder_out": {0: "N", 1: "U"}} if "x" in inputs else {}
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            path := folder / f"{name}{ending}",
            dynamo=False,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
        )
        set_metadata(path, model_type="zipformer2", context_size=2, vocab_size=len(tokens))
    lines = "".join(f"{token} {i}\n" for i, token in enumerate([*tokens, "#0", "#1"]))
    (folder / "tokens.txt").write_text(lines, encoding="utf-8")
    return folder
