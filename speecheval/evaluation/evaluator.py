"""One evaluation, from top to bottom.

    find pauses in long audio -> plan batches
    -> for each: load -> features -> pad -> encoder -> decoder -> a journal record
    -> summarize -> row

Resuming, shards, `trace` and `profile` all use this one loop.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, astuple, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from speecheval.architectures.base import AnyModel, Model
from speecheval.architectures.generative.model import GenerativeModel
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.opening import Loaded, load_recognizer
from speecheval.architectures.recognizer import Decoding, NotFiniteError
from speecheval.architectures.words import wordless_spans
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Chunk, Plan
from speecheval.batching.prefetch import Loader, prefetch
from speecheval.batching.shards import WHOLE, Shard
from speecheval.console import log, progress
from speecheval.corpus.vad import SpeechDetector
from speecheval.errors import UnsupportedError
from speecheval.evaluation.joining import frame_spec
from speecheval.evaluation.journal import Journal
from speecheval.evaluation.probe import probe_padding
from speecheval.evaluation.records import BatchRecord, Conditions, Measurement, Outcome
from speecheval.evaluation.schedule import open_schedule
from speecheval.evaluation.settings import Settings
from speecheval.io.files import compute_digest
from speecheval.measure.clock import HostTimer, StageClock, Timer
from speecheval.measure.contention import ContentionMeter
from speecheval.measure.machine import describe_machine, library_versions, usable_cores
from speecheval.measure.memory import peak_rss_mb
from speecheval.measure.timings import BatchTiming
from speecheval.runtimes.base import Backend, Target, activate
from speecheval.runtimes.devices import Device

if TYPE_CHECKING:
    from speecheval.corpus.corpus import Corpus
    from speecheval.evaluation.summary import Summary
    from speecheval.scoring.score import Scoring

# Sees each batch with the encoder's inputs and outputs, outside the timed stages.
Observer = Callable[[Batch, Any, Any], None]

# A core decodes FLAC at about 3,700 times real time, so this many outrun any GPU.
_MAX_AUDIO_WORKERS = 32


@dataclass
class _InFlight:
    """A batch between its upload and its text. It keeps `audio` alive for the device."""

    batch: Batch
    audio: Any
    clocks: list[StageClock]
    decoding: Decoding | None = None


class Evaluator:
    """A model under a runtime, loaded on first use and then kept, for any number of corpora."""

    def __init__(
        self,
        model: AnyModel,
        backend: Backend | None,
        target: Target,
        padding: Padding,
        settings: Settings,
    ) -> None:
        on_gpu = target.device.is_gpu
        if settings.timestamps and (not isinstance(model, Model) or model.decoder):
            raise UnsupportedError(
                f"timestamps=true needs a CTC model or a transducer, which {model.path} is not."
            )
        if settings.profile and isinstance(model, GenerativeModel):
            raise UnsupportedError(
                f"profile=true needs a network, and {model.path} has none apart."
            )
        if padding.round_lengths is None:
            padding = replace(padding, round_lengths=on_gpu and model.padding_exact)
        if settings.overlap and not on_gpu:
            log.warning("overlap=true does nothing without a GPU to work beside.")
        self.model, self.target, self.padding = model, target, padding
        self.settings = replace(settings, overlap=settings.overlap and on_gpu)
        self._backend, self._resources = backend, ExitStack()
        self._loaded: Loaded | None = None

    def evaluate(
        self, corpus: "Corpus", scoring: "Scoring", journal: Journal, since: float
    ) -> "Summary":
        """Transcribe, time and score a corpus. `since` is when its set-up began."""
        from speecheval.evaluation.summary import summarize

        rate = self.model.sample_rate
        measurement = self.measure(corpus.lengths(rate), corpus.loader(rate), journal, since=since)
        return summarize(corpus, self.model, scoring, [measurement], self.settings.timestamps)

    def measure(
        self,
        lengths: Mapping[str, int],
        load: Loader,
        journal: Journal,
        shard: Shard = WHOLE,
        since: float | None = None,
    ) -> Measurement:
        """Plan the batches, warm up, and time whatever the journal lacks of this shard's share."""
        since, settings = since or time.perf_counter(), self.settings
        with self.target.device.watching_memory(), self.active() as loaded, closing(journal):
            detector = self._detector(load, shard)
            plan = self._plan(lengths, detector)
            share = shard.share(plan.batches)
            conditions = self._conditions(plan)
            journal.open(conditions)
            earlier = {(record.repeat, record.index) for record in journal.records}
            passes = [
                {index: batch for index, batch in share.items() if (repeat, index) not in earlier}
                for repeat in range(settings.repeats)
            ]

            def verify() -> tuple[list[float], Mapping[str, Any] | None]:
                errors = loaded.check_outputs()
                if shard.index:
                    return errors, None
                exact = self.model.padding_exact
                probe = probe_padding(loaded.recognizer, plan, load, padding_exact=exact)
                return errors, probe.as_record() if probe else None

            warm = self.warm_up(passes[-1], load)
            # With no warm-up the timed pass has to be the cold one, so the checks wait for it.
            verified = verify() if settings.warmup else None
            setup_s = time.perf_counter() - since - detector.wall_s
            for repeat, pending in enumerate(passes):
                shard.wait_for_others(repeat)
                meter = self.target.device.contention_meter()
                for record in self.transcribe(pending, load, "Evaluating", None, repeat, meter):
                    journal.add(record)
            peaks = peak_rss_mb(), self.target.device.watch_memory()
            shard.wait_for_others(settings.repeats)
            errors, probe = verified or verify()
            files = self._profile(plan, load) if settings.profile and not shard.index else {}
        first = [record.timing for record in (*warm, *journal.records[len(earlier) :])][:1]
        outcome = Outcome(
            device=loaded.device,
            threads=loaded.threads,
            setup_s=setup_s,
            first_batch_ms=first[0].seconds["infer"] * 1000 if first else None,
            peak_rss_mb=peaks[0],
            peak_gpu_mb=peaks[1],
            padding_probe=probe,
            output_errors=errors,
            chunked=sorted(plan.chunked),
            cut=plan.cut or {},
            machine=describe_machine(),
            versions=library_versions(),
            files=files,
            overflow=plan.overflow,
            segment_wall_s=detector.wall_s,
        )
        return Measurement(conditions, journal.records, outcome, len(earlier))

    def plan(self, lengths: Mapping[str, int], load: Loader | None = None) -> Plan:
        """Batch utterances, given as id and samples at the model's rate.

        Long audio is cut at its pauses only if `load` is there to read it.
        """
        return self._plan(lengths, self._detector(load, WHOLE) if load else None)

    def _detector(self, load: Loader, shard: Shard) -> SpeechDetector:
        return SpeechDetector(load, self.model.sample_rate, self.target.threads, shard)

    def _plan(self, lengths: Mapping[str, int], detector: SpeechDetector | None) -> Plan:
        batch_size, find_speech = (
            self.settings.batch_size,
            detector.find_speech if detector else None,
        )
        with self.active() as loaded:
            plan = loaded.recognizer.plan(lengths, self.padding, batch_size, find_speech)
        if detector and plan.overflow == "vad":
            plan = plan.with_segment_time(detector.detector_s)
        if plan.cut:
            log.warning("Cutting %d utterances, whose references are scored whole.", len(plan.cut))
        if (size := max((batch.size for batch in plan.batches), default=0)) > batch_size:
            log.warning(
                "The network takes batches of %d, so padding rows fill them up. batch_size=%d "
                "would use those.", size, size,
            )  # fmt: skip
        return plan

    def transcribe(
        self,
        batches: Mapping[int, Batch],
        load: Loader,
        title: str,
        observe: Observer | None = None,
        repeat: int = 0,
        meter: ContentionMeter | None = None,
    ) -> Iterator[BatchRecord]:
        """Run batches, keyed by their place in the plan, and yield a record as each is done."""
        device = self.target.device
        workers = min(_MAX_AUDIO_WORKERS, max(1, usable_cores() - 1)) if device.is_gpu else 1
        with (
            self.active() as loaded,
            closing(prefetch(batches.values(), load, workers)) as audio,
            open_schedule(device, overlap=self.settings.overlap) as schedule,
            progress(title, total=sum(len(b.chunks) for b in batches.values()), unit="utt") as bar,
        ):
            epoch = time.time() - time.perf_counter()
            last_end = epoch + time.perf_counter()
            uploaded = schedule.before(partial(self._upload, loaded, audio), batches.values())
            queued = (self._recognize(loaded, each, schedule.timer, observe) for each in uploaded)
            finished = schedule.after(self._finish, queued)
            final = next(reversed([*batches]), None)
            try:
                for index, (timing, texts, parts) in zip(batches, finished, strict=True):
                    span = last_end, (last_end := epoch + time.perf_counter())
                    lost_s = meter.poll(last=index == final) if meter else None
                    yield BatchRecord(repeat, index, timing, span, texts, parts, lost_s)
                    bar.update(len(texts))
            except NotFiniteError:
                schedule.close()
                loaded.check_outputs()  # If the GPU is to blame, this says so.
                raise

    @staticmethod
    def _upload(loaded: Loaded, audio: Iterator[Any], batch: Batch, device: Device) -> _InFlight:
        clock = StageClock(device)
        with clock.stage("load"):
            waveforms = next(audio)
        return _InFlight(batch, loaded.recognizer.upload(batch, waveforms, device, clock), [clock])

    @staticmethod
    def _recognize(
        loaded: Loaded, flight: _InFlight, timer: Timer, observe: Observer | None
    ) -> _InFlight:
        recognizer, batch, clock = loaded.recognizer, flight.batch, StageClock(timer)
        with clock.stage("features"):
            features = recognizer.features(flight.audio)
        with clock.stage("pad"):
            inputs = recognizer.pad(batch, features)
        with clock.stage("infer"):
            encoded = recognizer.encode(inputs)
        if observe:
            observe(batch, inputs, encoded)
        flight.decoding = recognizer.decode(batch, flight.audio, features, encoded, clock)
        flight.clocks.append(clock)
        return flight

    def _finish(self, flight: _InFlight) -> tuple[BatchTiming, list[str], dict[int, Any]]:
        """Wait for the device, and detokenize."""
        assert flight.decoding is not None
        batch, decoding, device = flight.batch, flight.decoding, self.target.device
        stages = [clock.take() for clock in flight.clocks]
        clock = StageClock(HostTimer() if self.settings.overlap else device)
        with clock.stage("decode"):
            hypotheses = decoding.finish()
        seconds = clock.take()
        for name, elapsed_s in (item for each in stages for item in each.items()):
            seconds[name] = seconds.get(name, 0.0) + elapsed_s
        if batch.segment_s:
            seconds["segment"] = batch.segment_s
        device.watch_memory()
        parts = {
            place: hypotheses[place]
            for place, chunk in enumerate(batch.chunks)
            if self._needs_more_than_text(chunk, hypotheses[place])
        }
        timing = BatchTiming(batch, decoding.frames_fed, decoding.frames_real, seconds)
        return timing, [hypothesis.text for hypothesis in hypotheses], parts

    def _needs_more_than_text(self, chunk: Chunk, hypothesis: Hypothesis) -> bool:
        """Tell whether the summary will join, time or check this hypothesis."""
        if self.settings.timestamps or chunk.is_part or hypothesis.truncated is not None:
            return True
        spec, duration_s = frame_spec(self.model), chunk.samples / self.model.sample_rate
        return bool(spec and wordless_spans(hypothesis, spec.vocabulary, spec.frame_s, duration_s))

    def warm_up(self, batches: Mapping[int, Batch], load: Loader) -> list[BatchRecord]:
        """Run the largest batch, the `warmup - 1` smallest, and one of every other kind.

        On a GPU every shape is a kind of its own, since the libraries plan for each.
        """
        if not (batches and self.settings.warmup):
            return []
        with self.active() as loaded:
            key = loaded.recognizer.warm_up_key
        first, *rest = batches
        rest.sort(key=lambda index: batches[index].size * batches[index].frames)
        chosen = [first, *rest[: self.settings.warmup - 1]]
        kinds = {key(batches[index]): index for index in [*batches, *chosen]}
        taken = {index: batches[index] for index in [*chosen, *kinds.values()]}
        return list(self.transcribe(taken, load, "Warming up"))

    def _conditions(self, plan: Plan) -> Conditions:
        with self.active() as loaded:
            label = asdict(loaded.recognizer.label)
        layout = [[b.size, b.frames, [astuple(c) for c in b.chunks]] for b in plan.batches]
        return Conditions(
            **label | {"runtime_version": label["runtime_version"] or None},
            device_name=loaded.device and self.target.device.name,
            implementation=loaded.implementation,
            networks=loaded.networks,
            decoder=loaded.recognizer.decoder,
            timed_apart=loaded.timed_apart,
            padding=plan.padding,
            padding_seconds=plan.padding_seconds,
            padding_rounded=plan.rounded,
            overlap=self.settings.overlap,
            batches=len(plan.batches),
            plan_hash=compute_digest(layout),
        )

    def _profile(self, plan: Plan, load: Loader) -> dict[str, str]:
        from speecheval.evaluation.profile import profile_batches

        with self.active() as loaded:
            run = partial(self.transcribe, load=load, title="Profiling")
            return profile_batches(loaded.recognizer, plan.batches, run)

    @contextmanager
    def active(self) -> Iterator[Loaded]:
        """Load the model if need be, and put torch on its device and threads for the block."""
        with activate(self.target):
            if self._loaded is None:
                self._loaded = load_recognizer(
                    self.model, self._backend, self.target, self.padding, self.settings.batch_size,
                    self._resources,
                )  # fmt: skip
            yield self._loaded

    def change_prompt(self, model: AnyModel) -> None:
        """Go on with a model that differs from this one only in what its decoder is told."""
        self.model = model
        if self._loaded:
            self._loaded.change_prompt(model)

    def close(self) -> None:
        """Free the weights and buffers. Using the evaluator again loads them again."""
        self._loaded = None
        with self.target.device.activate():
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
