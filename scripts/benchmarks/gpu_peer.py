"""The GPU benchmark's baseline: transformers in bf16, on sorted batches, from waveforms to text."""

from collections.abc import Callable, Mapping
from itertools import groupby

import numpy as np
import torch
import transformers
from torch import Tensor

from speecheval.batching.padding import Padding
from speecheval.batching.plan import ShapeRules
from speecheval.batching.planner import build_plan
from speecheval.features.front_end import FrontEnd, valid_frames
from speecheval.runtimes.devices import Device
from tests.support.data import RATE
from tests.support.hardware import mel_filters_of_transformers
from tests.support.subjects import Subject

Corpus = Mapping[str, np.ndarray]
# From waveforms to a padded signal and its mask.
Featurizer = Callable[[list[np.ndarray]], tuple[Tensor, Tensor]]


class Peer:
    def __init__(self, subject: Subject, corpus: Corpus, device: Device) -> None:
        self._subject, self._place = subject, device.place
        self._model = subject.upstream().to(device.place, torch.bfloat16)
        # Parakeet's feature extractor needs librosa. Without it, use speecheval's front end.
        if "parakeet" in subject.architecture and not transformers.utils.is_librosa_available():
            self._featurize, front_end = _our_front_end(subject, device), "speecheval's front end"
        else:
            self._featurize, front_end = _their_front_end(subject, device), "its own front end"
        self.note = f"{transformers.__version__}, with {front_end}"
        if subject.architecture == "whisper":
            self._tokenizer = subject.checkpoint.load("AutoTokenizer")
        spec, lengths = subject.model.spec, {name: len(audio) for name, audio in corpus.items()}
        padding = Padding(batch_seconds=subject.batch_seconds)
        rules = ShapeRules(RATE, spec.front_end.rule, spec.rule)
        plan = build_plan(lengths, padding, subject.batch_size, rules)
        self._batches = [[corpus[chunk.id] for chunk in batch.chunks] for batch in plan.batches]

    @torch.inference_mode()
    def one_pass(self) -> list[str]:
        decoders = {"parakeet_tdt": self._decode_transducer, "whisper": self._decode_whisper}
        decode, texts = decoders.get(self._subject.architecture, self._decode_ctc), []
        for batch in self._batches:
            signal, mask = self._featurize(batch)
            texts += decode(signal.to(self._place, torch.bfloat16), mask.to(self._place))
        return texts

    def _decode_ctc(self, signal: Tensor, mask: Tensor) -> list[str]:
        # wav2vec2-base was trained with no mask, and its model card passes none.
        masked = {"attention_mask": mask} if self._subject.architecture == "parakeet" else {}
        rows = self._model(signal, **masked).logits.argmax(-1).tolist()
        return [self._detokenize([token for token, _ in groupby(row)]) for row in rows]

    def _decode_transducer(self, signal: Tensor, mask: Tensor) -> list[str]:
        found = self._model.generate(input_features=signal, attention_mask=mask)
        padding = self._model.generation_config.pad_token_id
        rows = found.sequences.tolist()
        return [self._detokenize([token for token in row if token != padding]) for row in rows]

    def _decode_whisper(self, signal: Tensor, mask: Tensor) -> list[str]:
        tokens = self._model.generate(signal, attention_mask=mask, language="en")
        return self._tokenizer.batch_decode(tokens, skip_special_tokens=True)

    def _detokenize(self, tokens: list[int]) -> str:
        vocabulary = self._subject.model.spec.vocabulary
        return vocabulary.detokenize(token for token in tokens if token != vocabulary.blank)


def _their_front_end(subject: Subject, device: Device) -> Featurizer:
    options = {"padding": "longest"}
    if subject.architecture == "whisper":
        extractor = subject.checkpoint.load("AutoFeatureExtractor")
        options = {"device": str(device.place)}
    elif subject.architecture == "wav2vec2":
        extractor = transformers.Wav2Vec2FeatureExtractor()
    else:
        extractor = transformers.ParakeetFeatureExtractor(subject.model.spec.front_end.n_mels)

    def featurize(audio: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        inputs = extractor(
            audio, sampling_rate=RATE, return_attention_mask=True, return_tensors="pt", **options
        )
        return inputs[extractor.model_input_names[0]], inputs["attention_mask"]

    return featurize


def _our_front_end(subject: Subject, device: Device) -> Featurizer:
    with mel_filters_of_transformers():
        front_end = FrontEnd(subject.model.spec.front_end, device.place)

    def featurize(audio: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        padded = torch.nn.utils.rnn.pad_sequence([*map(torch.from_numpy, audio)], batch_first=True)
        lengths = torch.tensor([len(each) for each in audio], device=device.place)
        features, frames = front_end(padded.to(device.place), lengths)
        return features.transpose(1, 2), valid_frames(frames, features.shape[2])

    return featurize
