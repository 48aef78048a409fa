"""Run a model on a corpus: cut long audio, plan the batches, warm up, and time each batch."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Self

import numpy as np

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.model import SpeechModel
from speecheval.architectures.recognizer import (
    FrameScores,
    NotFiniteError,
    Recognizer,
    RunsNetworks,
    ScoresFrames,
    TakesPrompt,
)
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Chunk, Plan
from speecheval.batching.prefetch import Loader
from speecheval.batching.shards import WHOLE, Shard
from speecheval.console import log
from speecheval.corpus.vad import SpeechDetector
from speecheval.errors import UnsupportedError
from speecheval.evaluation.conditions import describe_conditions
from speecheval.evaluation.journal import Journal
from speecheval.evaluation.opening import (
    give_hotwords,
    needs_network,
    open_recognizer,
    require_abilities,
    resolve_settings,
)
from speecheval.evaluation.probe import Probe, probe_padding
from speecheval.evaluation.records import BatchRecord, Conditions, Measurement, ShardOutcome
from speecheval.evaluation.scenarios.base import Feed, Scenario, progress_over
from speecheval.evaluation.search_inputs import SearchColumns, SearchInputs
from speecheval.evaluation.settings import EvaluationSettings
from speecheval.io.watched_files import WatchedFiles
from speecheval.measure.contention import ContentionMeter
from speecheval.measure.machine import describe_machine, library_versions
from speecheval.measure.memory import peak_rss_mb
from speecheval.measure.timings import BatchTiming
from speecheval.runtimes.base import Backend, Target, activate

if TYPE_CHECKING:
    from speecheval.corpus.corpus import Corpus


class ModelEvaluator:
    """Runs one model on any number of corpora. It loads the weights on first use, and keeps them.

    In its methods, `lengths` maps each utterance's id to its number of samples at the model's
    sample rate. `load` reads the audio of a chunk, which is an utterance or a piece of a long one.
    """

    def __init__(
        self,
        model: SpeechModel,
        backend: Backend | None,
        target: Target,
        settings: EvaluationSettings,
        files: WatchedFiles | None = None,
    ) -> None:
        """`files` are the model's files, as they were when the model was hashed."""
        require_abilities(model, settings)
        self.model, self.target = model, target
        self.settings = resolve_settings(settings, model, on_gpu=target.device.is_gpu)
        self._search_inputs = SearchInputs()
        self._backend, self._files = backend, files or WatchedFiles()
        self._recognizer: Recognizer | None = None

    def use_corpus(self, corpus: "Corpus") -> None:
        """Read the hot words for this corpus. Call this before transcribing any of it.

        A language model whose file has changed since it was loaded is loaded again.
        """
        inputs = SearchInputs.read(self.settings.decoding, corpus)
        if inputs.lm_hash != self._search_inputs.lm_hash:
            self.close()
        self._search_inputs = inputs
        if self._recognizer:
            with self.opened() as recognizer:
                give_hotwords(recognizer, inputs.hotwords, self.model)

    @property
    def search_columns(self) -> SearchColumns:
        return self._search_inputs.columns(self.settings.decoding)

    def measure(
        self,
        lengths: Mapping[str, int],
        load: Loader,
        journal: Journal,
        shard: Shard = WHOLE,
        since: float | None = None,
    ) -> Measurement:
        """Plan the batches, warm up, and then run and time the batches that belong to `shard`.

        Batches that an interrupted run already saved in `journal` are skipped. `since` is the
        `time.perf_counter()` value at which the job's set-up began.
        """
        since = since or time.perf_counter()
        settings, device = self.settings, self.target.device
        with device.watching_memory(), self.opened() as recognizer, closing(journal):
            detector = self._detector(load, shard)
            plan = self._plan_for_scenario(lengths, detector)
            conditions = self.conditions(plan)
            journal.open(conditions)
            resumed = len(journal.records)
            share = shard.share(plan.batches)
            passes = _remaining_passes(share, journal, settings.repeats)

            def run_checks() -> tuple[list[float], Probe | None]:
                errors = recognizer.check_outputs()
                if shard.index != 0:
                    return errors, None
                exact = self.model.padding_exact
                with self._feeding(load) as feed:
                    probed = settings.scenario.plan_to_probe(plan, feed)
                return errors, probe_padding(recognizer, probed, load, padding_exact=exact)

            warm_up_timings = self.warm_up(passes[-1], load)
            # The checks would warm the model up, so with warmup=0 they wait until after the timing.
            checks = run_checks() if settings.warmup else None
            setup_s = time.perf_counter() - since - detector.wall_s
            for repeat, batches in enumerate(passes):
                shard.wait_for_others(repeat)
                meter = None if settings.encoder_key else device.contention_meter()
                for record in self.transcribe(
                    batches, load, "Evaluating", repeat=repeat, meter=meter
                ):
                    self._files.require_not_overwritten()
                    journal.add(record)
            rss_mb, gpu_mb = peak_rss_mb(), device.watch_memory()
            shard.wait_for_others(settings.repeats)
            output_errors, probe = checks or run_checks()
            files = self._profile(plan, load) if settings.profile and shard.index == 0 else {}
            with self._feeding(load) as feed:
                untimed_log = settings.scenario.run_untimed(list(share.values()), feed)
        ran = [*warm_up_timings, *(record.timing for record in journal.records[resumed:])]
        outcome = ShardOutcome(
            device=device.label if self.model.uses_runtime else None,
            threads=self.target.threads if self.model.uses_runtime else None,
            setup_s=setup_s,
            first_batch_ms=ran[0].seconds.get("infer", 0.0) * 1000 if ran else None,
            peak_rss_mb=rss_mb,
            peak_gpu_mb=gpu_mb,
            padding_probe=probe.as_record() if probe else None,
            output_errors=output_errors,
            chunked=sorted(plan.chunked),
            cut=plan.cut or {},
            machine=describe_machine(),
            versions=library_versions(),
            files=files | self._search_inputs.files(),
            overflow=plan.overflow,
            segment_wall_s=detector.wall_s,
            untimed_log=untimed_log,
        )
        return Measurement(conditions, journal.records, outcome, resumed_batches=resumed)

    def plan(self, lengths: Mapping[str, int], load: Loader | None = None) -> Plan:
        """Group utterances into batches. Long audio is cut at pauses only if `load` is given."""
        return self._plan_for_scenario(lengths, self._detector(load, WHOLE) if load else None)

    def conditions(self, plan: Plan) -> Conditions:
        """Return the runtime, precision and decoder in use, and how `plan` batches and pads."""
        with self.opened() as recognizer:
            return describe_conditions(
                recognizer,
                plan,
                settings=self.settings,
                search_inputs=self._search_inputs,
                device_name=self.target.device.name if self.model.uses_runtime else None,
            )

    def warm_up(self, batches: Mapping[int, Batch], load: Loader) -> list[BatchTiming]:
        """Warm the model up for these batches, unless `settings.warmup` is 0."""
        if not (batches and self.settings.warmup):
            return []
        with self._feeding(load) as feed:
            return self.settings.scenario.warm_up(list(batches.values()), feed)

    def transcribe(
        self,
        batches: Mapping[int, Batch],
        load: Loader,
        title: str,
        *,
        repeat: int = 0,
        meter: ContentionMeter | None = None,
    ) -> Iterator[BatchRecord]:
        """Transcribe and time batches, and yield a record as each batch finishes.

        The keys of `batches` are their indices in the plan. `title` labels the progress bar.
        """
        indices = list(batches)
        scenario = self.settings.scenario
        with self._feeding(load) as feed, progress_over(batches.values(), title) as bar:
            if scenario.draws_progress:
                bar.close()
            epoch = time.time() - time.perf_counter()
            start = epoch + time.perf_counter()
            with closing(scenario.run(list(batches.values()), feed)) as results:
                for number, result in zip(range(len(indices)), results, strict=True):
                    end = epoch + time.perf_counter()
                    yield BatchRecord(
                        repeat=repeat,
                        index=indices[number if result.place is None else result.place],
                        timing=result.timing,
                        span=(start, end),
                        texts=result.texts,
                        parts=result.parts,
                        lost_s=meter.poll(last=number == len(indices) - 1) if meter else None,
                        log=result.log,
                    )
                    bar.update(len(result.texts))
                    start = end

    def score_frames(
        self,
        batches: Sequence[Batch],
        load: Loader,
        title: str,
        along: Mapping[Chunk, Hypothesis] = MappingProxyType({}),
    ) -> Iterator[tuple[Chunk, FrameScores]]:
        """Run batches untimed, and yield the per-frame log-probabilities of each audio chunk.

        If `along` has a hypothesis for a chunk, a transducer is forced to follow that hypothesis's
        tokens, so that the scores of two runs can be compared frame by frame.
        """
        with self.opened() as recognizer, progress_over(batches, title) as bar:
            if not isinstance(recognizer, ScoresFrames):
                raise UnsupportedError(f"{self.model.path} gives no log-probabilities.")
            for batch in batches:
                scored = recognizer.score_frames(batch, list(map(load, batch.chunks)), along)
                for chunk, scores in zip(batch.chunks, scored, strict=True):
                    if np.isnan(scores.log_probabilities).any():
                        recognizer.check_outputs()  # Raises a better error if the GPU is at fault.
                        raise recognizer.not_finite([chunk.id])
                    yield chunk, scores
                bar.update(len(batch.chunks))
            recognizer.check_outputs()

    @contextmanager
    def opened(self) -> Iterator[Recognizer]:
        """Load the recognizer if needed, and yield it with torch's device and thread count set."""
        with activate(self.target):
            if self._recognizer is None:
                self._recognizer = open_recognizer(
                    self.model,
                    backend=self._backend,
                    target=self.target,
                    settings=self.settings,
                    hotwords=self._search_inputs.hotwords,
                    files=self._files,
                )
            yield self._recognizer

    def change_scenario(self, scenario: Scenario) -> None:
        resolved = scenario.for_model(self.model, self.settings.decoding)
        self.settings = replace(self.settings, scenario=resolved)

    def change_prompt(self, model: SpeechModel, files: WatchedFiles) -> None:
        """Switch to another language or prompt. The weights stay loaded if they are the same."""
        has_same_weights = model.files_digest == self.model.files_digest
        self.model, self._files = model, files
        if has_same_weights and isinstance(self._recognizer, TakesPrompt):
            self._recognizer.change_prompt(model)
        else:
            self.close()

    def close(self) -> None:
        """Free the weights and buffers. They are loaded again if the evaluator is used again."""
        recognizer, self._recognizer = self._recognizer, None
        if recognizer:
            with self.target.device.activate():
                recognizer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _detector(self, load: Loader, shard: Shard) -> SpeechDetector:
        return SpeechDetector(load, self.model.sample_rate, self.target.threads, shard)

    @contextmanager
    def _feeding(self, load: Loader) -> Iterator[Feed]:
        settings = self.settings
        with self.opened() as recognizer:
            try:
                yield Feed(
                    recognizer=recognizer,
                    device=self.target.device,
                    load=load,
                    overlap=settings.overlap,
                    needs_details=self._needs_details,
                    model=self.model,
                    padding=settings.padding,
                    batch_size=settings.batch_size,
                    warmup=settings.warmup,
                    plan_offline=partial(self._plan_offline, detector=self._detector(load, WHOLE)),
                )
            except NotFiniteError:
                recognizer.check_outputs()  # Raises a better error if the GPU is at fault.
                raise

    def _plan_for_scenario(
        self, lengths: Mapping[str, int], detector: SpeechDetector | None
    ) -> Plan:
        plan_offline = partial(self._plan_offline, detector=detector)
        with self.opened() as recognizer:
            return self.settings.scenario.plan(lengths, recognizer, plan_offline)

    def _plan_offline(self, lengths: Mapping[str, int], detector: SpeechDetector | None) -> Plan:
        batch_size = self.settings.batch_size
        find_speech = detector.find_speech if detector else None
        with self.opened() as recognizer:
            plan = recognizer.plan(lengths, self.settings.padding, batch_size, find_speech)
        if detector and plan.overflow == "vad":
            plan = plan.with_segment_time(detector.detector_s)
        if plan.cut:
            log.warning("Cutting %d utterances, whose references are scored whole.", len(plan.cut))
        has_own_chunk_length = self.settings.padding.chunk_seconds != Padding.chunk_seconds
        if plan.chunked and plan.padding_seconds and has_own_chunk_length:
            log.warning(
                "padding.chunk_seconds does nothing, as the input has a fixed length of %g s.",
                plan.padding_seconds,
            )
        largest = max((batch.size for batch in plan.batches), default=0)
        if largest > batch_size:
            log.warning(
                "The network takes batches of %d, so each batch is filled up with padding rows. "
                "Set batch_size=%d to use every row.",
                largest,
                largest,
            )
        return plan

    def _needs_details(self, chunk: Chunk, hypothesis: Hypothesis) -> bool:
        """Tell whether to keep a hypothesis's tokens and other details, rather than only its text.

        The details are needed for word times, for joining the pieces of a long utterance, for
        flagging faults such as loops, for finding speech that the model missed, and for counting
        failed requests and retries.
        """
        if hypothesis.failure or hypothesis.retries:
            return True
        if self.settings.timestamps or chunk.is_part or hypothesis.truncated is not None:
            return True
        if not self.model.gives_word_times:
            return False
        return bool(self.model.wordless_spans(hypothesis, chunk.samples / self.model.sample_rate))

    def _profile(self, plan: Plan, load: Loader) -> dict[str, str]:
        from speecheval.evaluation.profile import profile_batches

        with self.opened() as recognizer:
            if not isinstance(recognizer, RunsNetworks):
                raise needs_network("profile=true", self.model)
            return profile_batches(recognizer, self.target.device, plan.batches, load)


def _remaining_passes(
    batches: Mapping[int, Batch], journal: Journal, repeats: int
) -> list[dict[int, Batch]]:
    """For each of `repeats` passes over the corpus, return the batches not yet in `journal`."""
    done = {(record.repeat, record.index) for record in journal.records}
    return [
        {index: batch for index, batch in batches.items() if (repeat, index) not in done}
        for repeat in range(repeats)
    ]
