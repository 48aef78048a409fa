"""Small seeded checkpoints, built and saved by transformers, and its own transcripts with them.

Their weights are random, so their transcripts are gibberish, but never empty.
"""

import json
import string

from tests.support.data import babble

LETTERS = string.ascii_uppercase
PIECES = ["<unk>", *(f"\u2581{c}" for c in "abcdehimost"), *"aeinorst", "th", "ing", "<pad>"]


def enliven(model, seed=0):
    """Draw every weight afresh, so that no bias is zero and no norm is the identity."""
    import torch

    random = torch.Generator().manual_seed(seed)
    for name, tensor in sorted(model.state_dict().items()):
        if not tensor.is_floating_point():
            continue
        noise = torch.randn(tensor.shape, generator=random)
        if tensor.dim() > 1 and not name.endswith(("original0", "weight_g")):
            tensor.copy_(noise / tensor[0].numel() ** 0.5)
        elif name.endswith(("weight", "running_var", "original0", "weight_g")):
            tensor.copy_(1 + 0.1 * noise)
        else:
            tensor.copy_(0.05 * noise)
    return model.eval().requires_grad_(False)


def balance(model, head, extractor):
    """Subtract each token's mean score from its bias. Otherwise one token wins every frame."""
    inputs = extractor(babble(3), sampling_rate=16000, return_tensors="pt")
    head.bias -= model(**inputs).logits.mean((0, 1)).round(decimals=2)


def save_parakeet(folder, seed=0, **changes):
    import transformers

    encoder = {
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "intermediate_size": 256,
        "subsampling_conv_channels": 16,
        "scale_input": False,
    }
    config = transformers.ParakeetCTCConfig(
        vocab_size=len(PIECES), pad_token_id=len(PIECES) - 1, encoder_config=encoder | changes
    )
    model = enliven(transformers.ParakeetForCTC(config), seed)
    extractor = transformers.ParakeetFeatureExtractor(
        feature_size=config.encoder_config.num_mel_bins
    )
    balance(model, model.ctc_head, extractor)
    model.ctc_head.bias[0] = -10
    model.save_pretrained(folder)
    return save_parakeet_processor(folder, extractor, PIECES)


def save_parakeet_processor(folder, extractor, pieces):
    import tokenizers
    import transformers

    ids = {piece: index for index, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [], unk_token="<unk>"))
    backend.decoder = tokenizers.decoders.Metaspace()
    transformers.ParakeetTokenizer(
        tokenizer_object=backend, pad_token="<pad>", unk_token="<unk>"
    ).save_pretrained(folder)
    extractor.save_pretrained(folder)
    return folder


def save_wav2vec2(folder, seed=0, family="Wav2Vec2", **changes):
    """`family` is the prefix of transformers' classes, such as Hubert or WavLM."""
    import transformers

    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *LETTERS, "'"]
    settings = {
        "vocab_size": len(tokens),
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "intermediate_size": 256,
        "conv_dim": (32,) * 7,
        "num_conv_pos_embeddings": 16,
        "num_conv_pos_embedding_groups": 4,
    }
    config = getattr(transformers, f"{family}Config")(**settings | changes)
    model = enliven(getattr(transformers, f"{family}ForCTC")(config), seed)
    balance(model, model.lm_head, transformers.Wav2Vec2FeatureExtractor())
    model.lm_head.bias[1:4] = -10
    model.lm_head.bias[[0, 4]] += 0.4
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(tokens)}))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


class Upstream:
    """Runs a CTC checkpoint with transformers, in fp32 and one utterance at a time."""

    def __init__(self, folder):
        import torch
        import transformers

        self.model = transformers.AutoModelForCTC.from_pretrained(folder, dtype=torch.float32)
        self.extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def log_probabilities(self, waveform):
        """Return `[frames, tokens]`, without the frame that Parakeet's extractor adds and masks."""
        import torch

        inputs = self.extractor(waveform, sampling_rate=16000, return_tensors="pt")
        with torch.no_grad():
            logits = self.model(**inputs).logits[0]
        if formula := getattr(self.model, "_get_subsampling_output_length", None):
            logits = logits[: int(formula(inputs["attention_mask"].sum(-1)))]
        return logits.log_softmax(-1).numpy()

    def transcript(self, waveform):
        ids = self.log_probabilities(waveform).argmax(1).tolist()
        return " ".join(self.tokenizer.decode(ids).split())


def save_whisper(folder):
    import transformers

    names = "endoftext startoftranscript en de translate transcribe startofprev notimestamps"
    special = [f"<|{name}|>" for name in names.split()]
    ids = {token: i for i, token in enumerate([*string.ascii_lowercase, "Ġ", *special])}
    end, start, en, de, translate, transcribe, _, untimed = (ids[token] for token in special)
    ends = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), end)
    ends["decoder_start_token_id"] = start
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=len(ids),
        d_model=16,
        begin_suppress_tokens=None,
        **ends,
        **{f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in sizes.items()},
    )
    model = enliven(transformers.WhisperForConditionalGeneration(config))
    # A random decoder almost ignores the audio, unless its cross-attention is scaled up.
    attention = model.model.decoder.layers[0].encoder_attn
    attention.q_proj.weight *= 20
    attention.out_proj.weight *= 10
    model.generation_config = transformers.GenerationConfig(
        max_length=12,
        is_multilingual=True,
        no_timestamps_token_id=untimed,
        lang_to_id={"<|en|>": en, "<|de|>": de},
        suppress_tokens=list(range(end, len(ids))),
        task_to_id={"translate": translate, "transcribe": transcribe},
        **ends,
    )
    model.save_pretrained(folder)
    tokenizer = transformers.WhisperTokenizer(vocab=ids, merges=[])
    tokenizer.add_special_tokens({"extra_special_tokens": special})
    tokenizer.save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    return folder
