"""Whisper's recognizers, which encode audio in windows of 30 s."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from speecheval.architectures.hotwords.lists import Hotwords
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.input_layout import choose_output
from speecheval.architectures.network_recognizer import LoadedNetworks, Padded, Tensors
from speecheval.architectures.recognizer import DecoderLabel, PendingBatch
from speecheval.architectures.stream import Stream, StreamSettings
from speecheval.architectures.whisper.agreement import AgreementStream, DecodedBuffer, TimedText
from speecheval.architectures.whisper.decoder import WhisperDecoder
from speecheval.architectures.whisper.prompts import Prompts
from speecheval.architectures.whisper.rules import longest_prompt
from speecheval.architectures.whisper.search import WhisperSearch
from speecheval.architectures.whisper.steps import DECODER, PREFILL, FixedCache, GrowingCache
from speecheval.architectures.window_recognizer import WindowRecognizer
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Chunk, Plan, SpeechFinder
from speecheval.errors import UnsupportedError
from speecheval.measure.clock import StageClock
from speecheval.runtimes.abilities import OwnsInputs


class _HasDecoder(Protocol):
    @property
    def decoder(self) -> WhisperDecoder: ...


@dataclass
class EncodedWindows:
    """Caches a batch's latest encoded 30 s window, and counts the frames encoded so far."""

    batch: Batch
    clock: StageClock
    features: Tensor | None = None
    hidden: Tensor | None = None
    frames_fed: int = 0
    frames_real: int = 0


class WhisperRecognizer(WindowRecognizer):
    """Runs Whisper's encoder on one 30 s window at a time, as decoding proceeds.

    Long audio cannot be encoded in advance, because the start of each window depends on what was
    decoded from the previous one.
    """

    def __init__(
        self, loaded: LoadedNetworks, settings: WhisperDecoder, *, name: str, search: str
    ) -> None:
        """`name` and `search` describe the search, for the row and for the methods text."""
        super().__init__(loaded)
        self.settings, self._name, self._search_text = settings, name, search
        self._tokenizer = settings.checkpoint.load("AutoTokenizer")
        self._hotwords: Hotwords | None = None
        self._set_prompts()
        self._output = choose_output(self.encoder.outputs, None).name
        positions = settings.checkpoint.config["max_source_positions"]
        self._window_frames: int = positions * self.spec.rule.stride
        self._window_samples = self._window_frames * self.spec.front_end.hop_length
        bounds = [
            replace(each, min_frames=self._window_frames, max_frames=self._window_frames)
            for each in self.shape_rules.bounds
        ]
        self.shape_rules = replace(self.shape_rules, bounds=bounds)

    @abstractmethod
    def _search(
        self, windows: EncodedWindows, features: Padded, *, timestamps: bool
    ) -> list[Hypothesis]:
        """Decode a batch into hypotheses that have tokens. The caller fills in their text.

        Long audio needs `timestamps`. With them, short audio is decoded once, and a last segment
        that is left unfinished is kept.
        """

    @property
    @abstractmethod
    def _no_timestamps(self) -> int | None:
        """The token `<|notimestamps|>`, if the generation config names it."""

    def _require_timestamps(self) -> int:
        """Return the timestamp token for 0 s. Each token after it stands for one more frame."""
        before = self._no_timestamps
        if before is None or before + 1 >= self.settings.checkpoint.config["vocab_size"]:
            raise UnsupportedError(
                "Whisper needs timestamp tokens for audio beyond 30 s, and to cut a stream's "
                "buffer. This checkpoint has none, or its generation config has no "
                "no_timestamps_token_id."
            )
        return before + 1

    def change_prompt(self, model: _HasDecoder) -> None:
        self.settings = model.decoder
        self._set_prompts()

    def use_hotwords(self, hotwords: Hotwords) -> None:
        self._hotwords = hotwords
        self._set_prompts()

    def _set_prompts(self) -> None:
        """Tokenize the prompts, and describe them in the decoder's label."""
        self._prompts = Prompts(
            self.settings.prompt,
            self._hotwords,
            tokenize=self._tokenizer.get_prompt_ids,
            limit=longest_prompt(self.settings.checkpoint.config["max_target_positions"]),
        )
        name, description = self._name, f"{self._search_text}, on input padded to 30 s"
        sources = [f'the text "{self.settings.prompt}"'] if self.settings.prompt else []
        if self._hotwords and self._hotwords.phrases():
            sources.append("the hot words")
        if sources:
            name += "-prompt"
            description += f", prompted with {' and '.join(sources)}"
        self.decoder = DecoderLabel(name, description, pads_own_input=True, detects_language=True)

    def plan(
        self,
        lengths: Mapping[str, int],
        padding: Padding,
        batch_size: int,
        find_speech: SpeechFinder | None = None,
    ) -> Plan:
        """Group utterances into batches. By default, an utterance over 30 s is batched alone."""
        window_s = self._window_samples / self.shape_rules.sample_rate
        if padding.name == "fixed" and padding.seconds != window_s:
            raise UnsupportedError(f"Whisper pads to {window_s:g} s and to no other length.")
        long = {}
        if padding.overflow in ("auto", "chunk"):
            long = {name: n for name, n in lengths.items() if n > self._window_samples}
        short = {name: n for name, n in lengths.items() if name not in long}
        plan = super().plan(short, padding, batch_size, find_speech)
        if not long:
            return plan
        self._require_timestamps()
        alone = [Batch((Chunk(name, 0, n),), *self._shape(1)) for name, n in long.items()]
        batches = [*plan.batches, *alone]
        return replace(plan, batches=batches, chunked=frozenset(long), overflow="long-form")

    def recognize(self, batch: Batch, audio: Padded, clock: StageClock) -> PendingBatch:
        with clock.stage("features"):
            features = self.features(audio)
        windows = EncodedWindows(batch, clock)
        long_form = features[0].shape[2] > self._window_frames
        with clock.stage("decode"), torch.no_grad():
            found = self._search(windows, features, timestamps=long_form)
        if long_form:
            frames_real = windows.frames_real
        else:
            frames_real = sum(self.shape_rules.to_input(chunk.samples) for chunk in batch.chunks)

        def finish() -> list[Hypothesis]:
            return [replace(each, text=self._detokenize(each.tokens)) for each in found]

        return PendingBatch(finish, windows.frames_fed, frames_real)

    def window_lengths(self, samples: int, settings: StreamSettings) -> Iterable[int]:
        assert settings.left_s is not None
        longest = min(samples, self.shape_rules.samples(settings.left_s + settings.chunk_s))
        return [longest] if self.shape_rules.to_input(longest) else []

    def open_stream(self, utterance: str, settings: StreamSettings) -> Stream:
        assert settings.left_s is not None
        chunk, left = map(self.shape_rules.samples, (settings.chunk_s, settings.left_s))
        return AgreementStream(partial(self._decode_buffer, utterance), chunk=chunk, left=left)

    def _decode_buffer(
        self, utterance: str, waveform: np.ndarray, timestamps: bool, clock: StageClock
    ) -> DecodedBuffer:
        frames_real = self.shape_rules.to_input(len(waveform))
        if not frames_real:
            return DecodedBuffer(())
        if timestamps:
            self._require_timestamps()
        batch = self.window_batch(len(waveform), utterance)
        audio = self.upload_audio(batch, [waveform], self.device, clock)
        with clock.stage("features"):
            features = self.features(audio)
        windows = EncodedWindows(batch, clock)
        with clock.stage("decode"), torch.no_grad():
            (found,) = self._search(windows, features, timestamps=timestamps)
            tokens = found.tokens
            return DecodedBuffer(
                self._segments(tokens) if timestamps else [TimedText(self._spaced_text(tokens))],
                frames_fed=windows.frames_fed,
                frames_real=frames_real,
                truncated=bool(found.truncated),
                language=found.language,
            )

    def _segments(self, tokens: Sequence[int]) -> list[TimedText]:
        """Split a window's tokens at their timestamps. transformers puts the prompt before them."""
        zero, stride = self._require_timestamps(), self.spec.rule_from_samples.stride
        marks = [place for place, token in enumerate(tokens) if token >= zero]
        segments = []
        for start, stop in pairwise([*marks, len(tokens)]):
            if text := self._spaced_text(tokens[start + 1 : stop]):
                end = (tokens[stop] - zero) * stride if stop < len(tokens) else None
                segments.append(TimedText(text, end))
        return segments

    def padded_samples(self, batch: Batch) -> int:
        # Whisper was trained on waveforms padded with silence, whose features are not zero.
        return max(self._window_samples, *(chunk.samples for chunk in batch.chunks))

    def features(self, audio: Padded) -> Padded:
        samples, lengths = audio
        features, _ = super().features((samples, lengths.clamp(min=self._window_samples)))
        return features, self.shape_rules.to_input.of(lengths)

    def encoder_inputs(self, batch: Batch, features: Padded) -> Tensors:
        """Return the encoder's inputs for the first 30 s of each utterance."""
        return self._window_inputs(features[0][..., : self._window_frames])

    def _encode_window(self, windows: EncodedWindows, window: Tensor) -> Tensor:
        """Encode a `[batch, mels, frames]` window, timed as the stages `pad` and `infer`."""
        # transformers asks for the first window twice: to detect the language, and to decode.
        is_repeat = windows.features is not None and torch.equal(windows.features, window)
        if is_repeat and windows.hidden is not None:
            return windows.hidden
        with windows.clock.stage("pad"):
            inputs = self._window_inputs(window)
        with windows.clock.stage("infer"):
            encoded = self.encoder(inputs)
        hidden = encoded[self._output][: len(window)].to(torch.float32, copy=True)
        self._require_finite(windows.batch, hidden.sum((1, 2)).isfinite().tolist())
        windows.features, windows.hidden = window, hidden
        rows, frames = self._shape(len(window))
        windows.frames_fed += rows * frames
        windows.frames_real += int(window.any(1).sum())
        return hidden

    def _window_inputs(self, window: Tensor) -> Tensors:
        lengths = torch.full((len(window),), self._window_frames, device=window.device)
        return self.input_layout.tensors(window, lengths, *self._shape(len(window)))

    def _shape(self, batch_size: int) -> tuple[int, int]:
        shape = self.shape_rules.fit(batch_size, self._window_frames)
        assert shape is not None
        return shape

    def _detokenize(self, tokens: Sequence[int]) -> str:
        return " ".join(self._spaced_text(tokens).split())

    def _spaced_text(self, tokens: Sequence[int]) -> str:
        # transformers never cleans up spaces for this tokenizer, and warns if asked to.
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(tokens, **options))

    def _require_finite(self, batch: Batch, finite: Sequence[bool]) -> None:
        if not all(finite):
            rows = zip(batch.chunks, finite, strict=False)
            raise self.not_finite([chunk.id for chunk, is_finite in rows if not is_finite])


class RuntimeWhisper(WhisperRecognizer):
    """Runs Whisper's decoder under the same runtime as its encoder."""

    def __init__(self, loaded: LoadedNetworks, settings: WhisperDecoder) -> None:
        super().__init__(loaded, settings, name="greedy-attention", search="greedy decoding")
        self._steps: FixedCache | GrowingCache
        if PREFILL in self.runtimes:
            self._steps = GrowingCache(self.runtimes)
        else:
            decoder = self.runtimes[DECODER]
            buffers = decoder.input_buffers() if isinstance(decoder, OwnsInputs) else {}
            self._steps = FixedCache(self.runtimes, buffers)

    def step_inputs(self, batch: Batch) -> Tensors:
        config, rows = self.settings.checkpoint.config, len(batch.chunks)
        shape = (rows, config["max_source_positions"], config["d_model"])
        hidden = torch.zeros(shape, device=self.device.place)
        return self._steps.examples(hidden, hidden.new_zeros(rows, dtype=torch.int64))

    @property
    def _no_timestamps(self) -> int | None:
        assert self.settings.rules
        return self.settings.rules.no_timestamps

    def _search(
        self, windows: EncodedWindows, features: Padded, *, timestamps: bool
    ) -> list[Hypothesis]:
        rules, encode = self.settings.rules, partial(self._encode_window, windows)
        assert rules
        search = WhisperSearch(self._steps, rules, encode, timestamps=timestamps)
        prompts = [self._prompts.of(chunk.id) for chunk in windows.batch.chunks]
        if timestamps and features[0].shape[2] == self._window_frames:
            found = search.one_window(features[0], prompts)
        else:
            found = search(features[0], prompts, self._window_frames)
        self._require_finite(windows.batch, [each.is_finite for each in found])
        codes: dict[int | None, str] = {token: code for code, token in rules.languages.items()}
        return [
            Hypothesis("", each.tokens, truncated=each.truncated, language=codes.get(each.language))
            for each in found
        ]
