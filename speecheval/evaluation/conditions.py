"""Describe what really runs: the runtime, the precision, the search and the batches."""

from dataclasses import asdict, astuple

from speecheval.architectures.recognizer import Recognizer
from speecheval.batching.plan import Plan
from speecheval.evaluation.records import Conditions
from speecheval.evaluation.search_inputs import SearchInputs
from speecheval.evaluation.settings import EvaluationSettings
from speecheval.io.files import compute_digest
from speecheval.results.schema import DecodingRecord


def describe_conditions(
    recognizer: Recognizer,
    plan: Plan,
    *,
    settings: EvaluationSettings,
    search_inputs: SearchInputs,
    device_name: str | None,
) -> Conditions:
    label, decoder, decoding = recognizer.label, recognizer.decoder, None
    if decoder:
        decoding = DecodingRecord(
            description=search_inputs.described(decoder.description),
            pads_own_input=decoder.pads_own_input,
            detects_language=decoder.detects_language,
        )
    batches = [[b.size, b.frames, [astuple(c) for c in b.chunks]] for b in plan.batches]
    return Conditions(
        **asdict(label) | {"runtime_version": label.runtime_version or None},
        **search_inputs.columns(settings.decoding),
        shared_hotwords_hash=search_inputs.shared_hotwords_hash,
        device_name=device_name,
        implementation=recognizer.implementation,
        networks=recognizer.network_precisions,
        decoder=decoder.name if decoder else None,
        decoding=decoding,
        ran_elsewhere=recognizer.ran_elsewhere,
        timed_apart=recognizer.timed_apart,
        padding=plan.padding,
        padding_seconds=plan.padding_seconds,
        padding_rounded=plan.rounded,
        overlap=settings.overlap,
        batches=len(plan.batches),
        plan_hash=compute_digest(batches),
    )
