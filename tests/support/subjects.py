"""The models of the gpu suite and the GPU benchmark, each checked against transformers.

Their weights are seeded, so their logits are compared, and their transcripts mean nothing.
"""

from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from speecheval.architectures.ctc.model import Model
from speecheval.architectures.ctc.network import ctc_network
from speecheval.architectures.spec import ModelSpec
from speecheval.architectures.transducer.model import Transducer
from speecheval.architectures.vocabulary import Vocabulary
from speecheval.architectures.whisper.steps import FixedCache
from speecheval.batching.padding import Padding
from speecheval.evaluation.evaluator import ModelEvaluator
from speecheval.features.config import PRESETS, FeatureChoice
from speecheval.lengths import LengthRule
from speecheval.loaders.hf import transducer as hf_transducer
from speecheval.loaders.hf.loader import wrap_network
from speecheval.loaders.hf.whisper import WhisperModel
from speecheval.loaders.hub import find_checkpoint
from speecheval.measure.clock import StageClock
from tests.support.data import RATE, babble
from tests.support.hardware import features_of, mel_filters_of_transformers
from tests.support.networks import evaluation_settings
from tests.support.seeded import seeded_checkpoint


class Subject:
    """A checkpoint, its `model` for speecheval, and a few waveforms, the `probes`.

    A family adds `_describe`, which makes the model, and `_errors`, which compares one batch with
    transformers' fp32 model on the CPU.
    """

    auto_class = None
    full_batch_size, full_batch_seconds, full_longest_s = 256, 600.0, 35.0

    def __init__(self, architecture, *, tiny=False, weights=None, batch_size=None):
        self.architecture, self.tiny = architecture, tiny
        folder = weights or seeded_checkpoint(architecture, tiny=tiny)
        self.checkpoint = find_checkpoint(str(folder), None)
        self.batch_size = batch_size or (3 if tiny else self.full_batch_size)
        self.batch_seconds = None if tiny else self.full_batch_seconds
        self.longest_s = 3.5 if tiny else self.full_longest_s
        self.model = self._describe()
        shares = (1.0, 0.3, 0.11, 0.06, 0.02)
        self.probes = {f"p{n}": babble(self.longest_s * share, n) for n, share in enumerate(shares)}

    def upstream(self):
        return self.checkpoint.load_weights(self.auto_class)

    @contextmanager
    def evaluator(self, backend, target, **settings):
        """Yield a loaded evaluator, with torch on its device."""
        chosen = evaluation_settings(
            batch_size=self.batch_size, padding=self._padding(), **settings
        )
        evaluator = ModelEvaluator(self.model, backend, target, chosen)
        with mel_filters_of_transformers(), evaluator, evaluator.opened():
            yield evaluator

    def logit_error(self, evaluator):
        """Return the worst root mean square error, as a share of the logits' spread."""
        lengths = {name: len(audio) for name, audio in self.probes.items()}
        errors = []
        with evaluator.opened() as recognizer:
            plan = recognizer.plan(lengths, evaluator.settings.padding, min(3, self.batch_size))
        for batch in plan.batches:
            audio = [self.probes[chunk.id] for chunk in batch.chunks]
            # The second run of a shape is the one that a CUDA graph replays.
            recognizer.encode_waveforms(batch, [each[::-1] for each in audio])
            errors += self._errors(recognizer, batch, audio)
        return float(np.max(errors))

    def _padding(self):
        if self.tiny:
            return Padding(buckets=(1.0,), max_seconds=4.0)
        return Padding(batch_seconds=self.batch_seconds)

    def _spec(self, blank, search=None):
        config = self.checkpoint.config
        tokens = tuple(f"\u2581{index}" for index in range(config["vocab_size"]))
        front_end, rule = PRESETS["waveform"], LengthRule(400, 320)
        if encoder := config.get("encoder_config"):
            front_end = replace(PRESETS["nemo"], n_mels=encoder["num_mel_bins"])
            rule = LengthRule(1, 8)
        vocabulary = Vocabulary(tokens, blank)
        return ModelSpec(front_end, vocabulary, rule, "features_first", search=search)

    def _features(self, name):
        """Return a probe's features as transformers takes them, with frames before mels."""
        return features_of(self.probes[name], self.model.spec.front_end).movedim(-1, 1)


class CtcSubject(Subject):
    auto_class = "AutoModelForCTC"

    def _describe(self):
        spec, digest = self._spec(self.checkpoint.config["pad_token_id"]), self.checkpoint.digest
        tokens = len(spec.vocabulary.tokens)
        network = ctc_network(digest, spec.front_end, tokens, lambda: wrap_network(self.upstream()))
        return Model(self.architecture, digest, spec, network, padding_exact=True)

    @cached_property
    @torch.no_grad()
    def _log_probabilities(self):
        model = self.upstream()
        return {
            name: model(self._features(name)).logits[0].log_softmax(-1).numpy()
            for name in self.probes
        }

    def _errors(self, recognizer, batch, audio):
        scored = zip(batch.chunks, recognizer.score_frames(batch, audio, {}), strict=True)
        return [
            _relative_error(scores.log_probabilities, self._log_probabilities[chunk.id])
            for chunk, scores in scored
        ]


class TransducerSubject(Subject):
    auto_class = "AutoModelForTDT"

    def _describe(self):
        config = self.checkpoint.load("AutoConfig")
        spec = self._spec(config.blank_token_id, hf_transducer.search_rules(config))
        networks = hf_transducer.load_networks(self.checkpoint, spec, "tuned")
        digest = self.checkpoint.digest
        return Transducer(self.architecture, digest, spec, networks, padding_exact=True)

    @cached_property
    @torch.no_grad()
    def _oracle(self):
        """transformers' predictor and joint, and its encoder's frames for each probe."""
        model = self.upstream()
        frames = {
            name: model.get_audio_features(self._features(name)).pooler_output[0]
            for name in self.probes
        }
        return model.decoder, model.joint, frames

    def _errors(self, recognizer, batch, audio):
        """Check the search itself, since that is what CUDA graphs capture.

        The batch has one error, as a short utterance has too few tokens for a steady mean.
        """
        device = recognizer.device
        pending = recognizer.upload(batch, audio, device, StageClock(device))(StageClock(device))
        found = zip(batch.chunks, pending.finish(), strict=True)
        errors = [self._token_errors(chunk.id, path) for chunk, path in found if path.tokens]
        return [np.sqrt(np.mean(np.concatenate(errors) ** 2))] if errors else []

    @torch.no_grad()
    def _token_errors(self, name, path):
        """Compare each token's score with transformers' score of it, and with the best there."""
        predictor, joint, frames = self._oracle
        vocabulary = self.model.spec.vocabulary
        predictions = predictor(torch.tensor([[vocabulary.blank, *path.tokens[:-1]]]))[0]
        logits = joint.head(joint.activation(frames[name][list(path.frames)] + predictions))
        wanted = logits[:, : len(vocabulary.tokens)].log_softmax(1).numpy()
        of_the_tokens = wanted[np.arange(len(wanted)), path.tokens]
        differences = np.stack([of_the_tokens, wanted.max(1)]) - path.scores
        return differences.ravel() / wanted.std()


class WhisperSubject(Subject):
    auto_class = "WhisperForConditionalGeneration"
    full_batch_size, full_batch_seconds, full_longest_s = 64, None, 30.0
    # Both decoders are fed these tokens.
    _FORCED = (3, 1, 4, 1, 5, 9)

    def _describe(self):
        source = WhisperModel(str(self.checkpoint.folder), language="en", decoder="runtime")
        return source.load(FeatureChoice())

    def _padding(self):
        return Padding()

    @cached_property
    @torch.no_grad()
    def _logits(self):
        model, extractor = self.upstream(), self.checkpoint.load("AutoFeatureExtractor")
        found = {}
        for name, audio in self.probes.items():
            inputs = extractor(audio, sampling_rate=RATE, return_tensors="pt")
            output = model(inputs.input_features, decoder_input_ids=torch.tensor([self._FORCED]))
            found[name] = output.logits[0].numpy()
        return found

    def _errors(self, recognizer, batch, audio):
        """Step through the decoder's cache. Halfway, the first row leaves, as if it had ended."""
        names = [chunk.id for chunk in batch.chunks]
        encoded = recognizer.encode_waveforms(batch, audio)
        hidden = next(iter(encoded.values()))[: len(names)].float()
        steps, found = FixedCache(recognizer.runtimes, {}), {name: [] for name in names}
        steps.start(hidden)
        for index, token in enumerate(self._FORCED):
            if index == len(self._FORCED) // 2 and len(names) > 1:
                kept = [len(names) - 1, *range(1, len(names) - 1)]
                steps.keep(kept)
                names = [names[row] for row in kept]
            logits = steps.logits(torch.full((len(names),), token, device=hidden.device))
            for name, row in zip(names, logits.float().cpu().numpy(), strict=True):
                found[name].append(row)
        return [
            _relative_error(np.stack(rows), self._logits[name][: len(rows)])
            for name, rows in found.items()
        ]


SUBJECTS = {
    "parakeet": CtcSubject,
    "wav2vec2": CtcSubject,
    "parakeet_tdt": TransducerSubject,
    "whisper": WhisperSubject,
}


def load_subject(architecture, **options):
    return SUBJECTS[architecture](architecture, **options)


def _relative_error(found, wanted):
    assert found.shape == wanted.shape
    return np.sqrt(np.mean((found - wanted) ** 2)) / wanted.std()
