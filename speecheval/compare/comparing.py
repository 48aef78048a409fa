"""`compare`, once its sides are known: pair them, and time or trace them again if that is asked."""

from collections.abc import Sequence
from dataclasses import replace

from speecheval.compare.candidates import Rescoring, Source, pair_systems
from speecheval.compare.comparison import Comparison, compare, settle_metric
from speecheval.compare.criteria import Criteria
from speecheval.compare.speedup import Retimer
from speecheval.compare.systems import System
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.results.run import Run
from speecheval.scoring.normalizers import (
    BASIC_LABEL,
    Normalizer,
    basic,
    warn_of_idle_or_doubtful_rules,
)
from speecheval.scoring.subsets import break_down
from speecheval.scoring.word_times import TimingError, timing_error


def compare_all(
    baseline: Source,
    candidates: Sequence[Source],
    criteria: Criteria,
    rescoring: Rescoring,
    retimer: Retimer | None,
    *,
    trace: bool,
    by: Sequence[str] = (),
) -> list[Comparison]:
    runs = [each for each in (baseline, *candidates) if isinstance(each, Run)]
    if trace and len(runs) <= len(candidates):
        raise RequestError("trace=true needs stored runs on both sides, and not transcripts alone.")
    comparisons = []
    for candidate in candidates:
        old, new = pair_systems(baseline, candidate, rescoring)
        if rescoring.normalizer:
            warn_of_idle_or_doubtful_rules(rescoring.normalizer, _raw_texts(old, new))
        criteria = replace(criteria, metric=(metric := settle_metric(criteria, old, runs)))
        subsets = break_down(by, new.labelled, metric, old.outputs) if by else []
        timing = _timing(old, new)
        comparisons.append(replace(compare(old, new, criteria, retimer), by=subsets, timing=timing))
    if not trace:
        return comparisons
    from speecheval.compare.trace import traces
    from speecheval.evaluation.isolation import isolated

    with isolated(plain_torch=True):
        pairs = zip(comparisons, traces(runs[0], runs[1:]), strict=True)
        return [replace(comparison, trace=traced) for comparison, traced in pairs]


def _raw_texts(*systems: System) -> list[str]:
    transcripts = (each.transcript for system in systems for each in system.outputs.values())
    return [text for each in transcripts for text in (each.text, each.pred_text) if text]


def _timing(old: System, new: System) -> TimingError | None:
    is_timed = [any(each.transcript.words for each in side.outputs.values()) for side in (old, new)]
    # A run counts from each utterance's start, and a CTM file from its recording's.
    if not all(is_timed) or (old.run is None) != (new.run is None):
        if any(is_timed):
            log.info("Word times are compared between two runs with timestamps, or two CTM files.")
        return None
    pairs = (
        (each.transcript.words, new.outputs[k].transcript.words) for k, each in old.outputs.items()
    )
    return timing_error(pairs, Normalizer(BASIC_LABEL, basic))
