"""`model=hf`: the loader for transformers' ASR checkpoints, including most built-in models."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from speecheval.architectures.ctc import wav2vec2
from speecheval.architectures.ctc.model import Model
from speecheval.architectures.ctc.network import ctc_network
from speecheval.architectures.fastconformer import ParakeetNetwork
from speecheval.architectures.generative.model import GenerativeModel
from speecheval.architectures.generative.processors import Processor
from speecheval.architectures.model import SpeechModel
from speecheval.architectures.spec import ModelSpec, cached_spec
from speecheval.architectures.transducer.model import Transducer
from speecheval.architectures.vocabulary import BLANK, SPACE, Vocabulary, with_spaces
from speecheval.console import quiet_libraries
from speecheval.errors import RequestError
from speecheval.export.network import Implementation
from speecheval.features.config import PRESETS, FeatureChoice, FrontEndConfig
from speecheval.features.front_end import valid_frames
from speecheval.lengths import LengthRule, measure_rule
from speecheval.loaders.hf import transducer as hf_transducer
from speecheval.loaders.hf.checkpoint import Checkpoint
from speecheval.loaders.hf.generative import describe_generative
from speecheval.loaders.hub import find_checkpoint

_NEW_HEAD = "If its adapter brings a new head, save the fine-tuned model's config.json beside it."


@dataclass(frozen=True)
class HfModel:
    path: str
    revision: str | None = None
    trust_remote_code: bool = False
    if_refused: str = ""
    implementation: Implementation = "tuned"
    target_lang: str | None = None
    language: str | None = None
    prompt: str | None = None
    adapter: str | None = None

    def takes_language(self) -> bool:
        """Return whether this checkpoint accepts `model.language`."""
        model = self._generative(self._checkpoint(quiet=True))
        return bool(model and Processor(model).language_key)

    def load(self, features: FeatureChoice) -> SpeechModel:
        checkpoint = self._checkpoint()
        # transformers would only warn, and run Granite Speech without its speech adapter.
        if checkpoint.config.get("has_lora_adapter") and not checkpoint.adapter:
            raise RequestError(
                f"{self.path} needs its LoRA adapter. Keep adapter_config.json and its weights in "
                "the model's folder."
            )
        if generative := self._generative(checkpoint):
            if features != FeatureChoice():
                raise RequestError(f"{self.path} computes its own features. Leave out features.")
            return generative
        if self.language or self.prompt:
            _refuse_whisper(self.path, checkpoint.config)
            raise RequestError(
                "model.language and model.prompt are for a generative model, which "
                f"{self.path} is not."
            )
        if checkpoint.config.get("model_type") in hf_transducer.AUTO_CLASSES:
            return self._transducer(checkpoint, features)
        return self._ctc(checkpoint, features)

    def _ctc(self, checkpoint: Checkpoint, features: FeatureChoice) -> Model:
        require_ctc(self.path, checkpoint.config, has_adapter=bool(checkpoint.adapter))
        spec = cached_spec(checkpoint.digest, partial(describe, checkpoint))
        network = ctc_network(
            checkpoint.digest,
            spec.front_end,
            len(spec.vocabulary.tokens),
            lambda: wrap_network(checkpoint.load_weights("AutoModelForCTC")),
        )
        is_stock = self.implementation == "stock"
        if is_stock:
            network = network.as_stock(lambda: _stock(checkpoint))
        # Only speecheval's own modules, which `wrap_network` uses for these models, ignore padding.
        config = checkpoint.config
        has_own_module = config.get("model_type") == "parakeet_ctc" or wav2vec2.fits(config)
        return Model(
            path=self.path,
            digest=checkpoint.digest,
            spec=spec.with_features(features),
            networks=network,
            revision=checkpoint.revision,
            padding_exact=has_own_module and not is_stock,
            files_digest=checkpoint.digest_without_language if self.target_lang else None,
        )

    def _checkpoint(self, *, quiet: bool = False) -> Checkpoint:
        return find_checkpoint(
            self.path,
            self.revision,
            trust_remote_code=self.trust_remote_code,
            advice=self.if_refused,
            target_lang=self.target_lang,
            adapter=self.adapter,
            quiet=quiet,
        )

    def _generative(self, checkpoint: Checkpoint) -> GenerativeModel | None:
        return describe_generative(
            self.path, checkpoint, language=self.language, prompt=self.prompt
        )

    def _transducer(self, checkpoint: Checkpoint, features: FeatureChoice) -> Transducer:
        spec = cached_spec(checkpoint.digest, partial(describe, checkpoint))
        return Transducer(
            path=self.path,
            digest=checkpoint.digest,
            spec=spec.with_features(features),
            networks=hf_transducer.load_networks(checkpoint, spec, self.implementation),
            revision=checkpoint.revision,
            padding_exact=self.implementation == "tuned",
        )


def wrap_network(model: Any) -> nn.Module:
    """Wrap one of transformers' CTC models in a module that is called with (signal, length)."""
    if model.config.model_type == "parakeet_ctc":
        return ParakeetNetwork(model).eval()
    if wav2vec2.fits(model.config.to_dict()):
        return wav2vec2.Wav2Vec2Network(model).eval()
    return _Masked(model).eval()


def _stock(checkpoint: Checkpoint) -> nn.Module:
    """Return transformers' unoptimised CTC model, wrapped to take (signal, length).

    The model is given an attention mask only if its feature extractor would return one.
    """
    masked = getattr(checkpoint.load("AutoFeatureExtractor"), "return_attention_mask", True)
    return _Masked(checkpoint.load_weights("AutoModelForCTC"), masked=masked).eval()


class _Masked(nn.Module):
    """Calls a transformers CTC model, converting the lengths to an attention mask if `masked`."""

    def __init__(self, model: nn.Module, *, masked: bool = True) -> None:
        super().__init__()
        self.model, self.masked = model, masked

    def forward(self, signal: Tensor, length: Tensor) -> Tensor:
        mask = valid_frames(length, signal.shape[-1]).long() if self.masked else None
        if signal.dim() == 2:
            return self.model(signal, attention_mask=mask).logits.float()
        logits = self.model(signal.transpose(1, 2), attention_mask=mask).logits
        return logits.float().log_softmax(-1)


def _refuse_whisper(path: str, config: dict[str, Any]) -> None:
    if config.get("model_type") == "whisper":
        raise RequestError(f"{path} is a Whisper model. Use model=whisper model.path={path}.")


def require_ctc(path: str, config: dict[str, Any], *, has_adapter: bool = False) -> None:
    _refuse_whisper(path, config)
    classes = config.get("architectures") or []
    if classes and not any("CTC" in name for name in classes):
        message = (
            f"{path} is a {classes[0]}, which is not a CTC model, a Parakeet transducer or a "
            "generative speech model. A checkpoint that was only pretrained needs fine-tuning."
        )
        raise RequestError(f"{message} {_NEW_HEAD}" if has_adapter else message)


def describe(checkpoint: Checkpoint) -> ModelSpec:
    checkpoint.require_parts()
    config = checkpoint.load("AutoConfig")
    front_end = translate_front_end(checkpoint.load("AutoFeatureExtractor").to_dict())
    if language := checkpoint.target_lang:
        tokenizer = checkpoint.load("AutoTokenizer", target_lang=language)
        tokens = tokenizer.vocab.get(language)
        if not isinstance(tokens, dict):
            raise RequestError(
                f"The vocab.json of {checkpoint.name} has no vocabulary for {language}."
            )
        config.vocab_size = len(tokens)
    else:
        tokenizer = checkpoint.load("AutoTokenizer")
    transducer = hf_transducer.AUTO_CLASSES.get(config.model_type)
    vocabulary = _vocabulary(tokenizer, config, is_transducer=bool(transducer))
    rule = _rule(checkpoint, config, transducer or "AutoModelForCTC")
    search = hf_transducer.search_rules(config) if transducer else None
    return ModelSpec(front_end, vocabulary, rule, layout="features_first", search=search)


def translate_front_end(settings: dict[str, Any]) -> FrontEndConfig:
    """Return the front end that matches the settings of a transformers feature extractor."""
    kind = settings.get("feature_extractor_type", "Wav2Vec2FeatureExtractor")
    rate = settings.get("sampling_rate", 16000)
    if kind == "Wav2Vec2FeatureExtractor":
        normalize: Any = "variance" if settings.get("do_normalize", True) else "none"
        return replace(PRESETS["waveform"], sample_rate=rate, normalize=normalize)
    if kind == "ParakeetFeatureExtractor":
        sizes = {key: settings[key] for key in ("n_fft", "win_length", "hop_length")}
        return replace(
            PRESETS["nemo"],
            sample_rate=rate,
            n_mels=settings["feature_size"],
            preemphasis=settings["preemphasis"] or 0.0,
            **sizes,
        )
    if kind == "SeamlessM4TFeatureExtractor":
        return replace(
            PRESETS["w2v_bert"],
            sample_rate=rate,
            n_mels=settings["num_mel_bins"],
            stack=settings["stride"],
        )
    if kind == "WhisperFeatureExtractor":
        return replace(
            PRESETS["whisper"],
            sample_rate=rate,
            n_mels=settings["feature_size"],
            n_fft=settings["n_fft"],
            win_length=settings["n_fft"],
            hop_length=settings["hop_length"],
        )
    raise RequestError(
        f"This checkpoint's front end is a {kind}, which speecheval cannot compute. "
        "Wrap the model as model=custom, with features=waveform and its own front end inside."
    )


def _vocabulary(tokenizer: Any, config: Any, *, is_transducer: bool) -> Vocabulary:
    width = config.vocab_size
    by_id = {index: token for token, index in tokenizer.get_vocab().items()}
    # Special tokens beyond the logits are harmless: fine-tuning often adds <s> and </s> there.
    spare = [t for i, t in by_id.items() if i >= width and t not in tokenizer.all_special_tokens]
    if spare or any(index not in by_id for index in range(width)):
        raise RequestError(
            f"The tokenizer has {len(by_id)} tokens, but the model's logits are {width} wide. "
            "It belongs to another model, or config.json is not that of the fine-tuned model."
        )
    tokens = [by_id[index] for index in range(width)]
    if getattr(tokenizer, "do_lower_case", False):
        tokens = [token.lower() for token in tokens]
    delimiter = str(getattr(tokenizer, "word_delimiter_token", None) or "")
    if hasattr(tokenizer, "phone_delimiter_token"):
        # transformers writes each phoneme as a word, and drops the marks between the real words.
        tokens = [SPACE if token == delimiter else SPACE + token for token in tokens]
    elif delimiter:
        tokens = [SPACE if token == delimiter else token for token in tokens]
    else:
        tokens = list(with_spaces(tokens))
    blank = config.blank_token_id if is_transducer else _blank(tokenizer, config, by_id)
    if is_transducer:
        # A transducer's special tokens are fed to the predictor, but left out of the text.
        special = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        tokens = ["" if i in special - {blank} else token for i, token in enumerate(tokens)]
    elif tokenizer.pad_token_id not in (None, blank) and tokenizer.pad_token_id < width:
        tokens[tokenizer.pad_token_id] = BLANK  # transformers also drops it from the text.
    vocabulary = Vocabulary(tuple(tokens), blank)
    _require_same_detokenization(vocabulary, tokenizer)
    return vocabulary


def _blank(tokenizer: Any, config: Any, by_id: dict[int, str]) -> int:
    """Return the blank's index. transformers trains CTC with the padding token as the blank."""
    ids = [
        each
        for each in (config.pad_token_id, tokenizer.pad_token_id)
        if each in range(config.vocab_size)
    ]
    if not ids:
        raise RequestError("This checkpoint names no padding token, which would be its CTC blank.")
    if ids[0] != ids[-1] and ids[0] not in tokenizer.all_special_ids:
        raise RequestError(
            f"The config's pad_token_id is {ids[0]} ({by_id[ids[0]]!r}) and the tokenizer's is "
            f"{ids[1]} ({by_id[ids[1]]!r}). Make both name the CTC blank."
        )
    return int(ids[0])


def _require_same_detokenization(vocabulary: Vocabulary, tokenizer: Any) -> None:
    """Raise unless `vocabulary` turns tokens into the same text as the checkpoint's tokenizer."""
    special = {*tokenizer.all_special_ids, vocabulary.blank}
    ids = [
        i
        for i, token in enumerate(vocabulary.tokens)
        if i not in special and token and "<" not in token[:2]
    ]
    # Tokenizers differ in how they space added tokens and punctuation, but not words.
    added = set(tokenizer.added_tokens_decoder)
    words = [i for i in ids if i not in added and vocabulary.tokens[i].strip(SPACE).isalpha()]
    for chosen, separator in ((ids, ""), (words, " ")):
        theirs = tokenizer.decode(chosen, clean_up_tokenization_spaces=False) if chosen else ""
        if separator.join(theirs.split()) != separator.join(vocabulary.detokenize(chosen).split()):
            raise RequestError(
                f"This checkpoint's {type(tokenizer).__name__} detokenizes in a way that "
                "speecheval cannot. Characters, phonemes, SentencePiece, WordPiece and BPE work."
            )


def _rule(checkpoint: Checkpoint, config: Any, class_name: str) -> LengthRule:
    """Work out how the model's output length depends on its input length, without its weights."""
    import transformers

    try:
        with torch.device("meta"), quiet_libraries():
            model = getattr(transformers, class_name).from_config(
                config, trust_remote_code=checkpoint.trust_remote_code
            )
    except ValueError as error:
        raise RequestError(checkpoint.explain(class_name, error)) from error
    formula = getattr(model, "_get_feat_extract_output_lengths", None)
    formula = formula or getattr(model, "_get_subsampling_output_length", None)
    if formula is None:
        raise RequestError(
            f"{type(model).__name__} has no formula for its output length. Wrap it as model=custom."
        )
    return measure_rule(lambda length: int(formula(torch.tensor([length]))), start=4000)
