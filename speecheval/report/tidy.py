"""table.csv: the report's figures for a program to read."""

from typing import Any

from speecheval.io.csv_text import csv_text
from speecheval.report.study import Entry, Study
from speecheval.results.selectors import setting
from speecheval.results.settings import format_value

_COMPARED_IN_METRIC = (
    "error_diff", "error_diff_low", "error_diff_high", "better", "words_needed",
    "changed_normalized", "disagreement", "disagreement_low", "disagreement_high", "speedup_over",
    "speedup_reliable",
)  # fmt: skip
_COMPARED = (
    "baseline", "wer_diff", "wer_diff_low", "wer_diff_high", "p_value", "changed", "speedup",
    "speedup_low", "speedup_high", "same_machine",
)  # fmt: skip


def tidy_csv(study: Study) -> str:
    """One run to a row and one value to a column, unrounded, with rates as fractions."""
    records = [
        {
            "run": entry.number,
            "run_id": entry.run.id,
            **{key: _as_stored(entry, key) for key in study.keys},
            **dict(zip(("wer", "wer_low", "wer_high"), entry.wer, strict=True)),
            "rtfx": entry.run.row["rtfx"],
            **dict(zip(("latency_p50_ms", "latency_p95_ms"), entry.latencies_ms, strict=True)),
            **{key: getattr(entry.comparison, key, None) for key in _COMPARED},
            "verdict": entry.comparison.verdict if entry.comparison else "baseline",
            "fastest_within": entry is group.fastest,
            "metric": group.metric,
            **dict(zip(("error", "error_low", "error_high"), entry.rate, strict=True)),
            **{key: getattr(entry.comparison, key, None) for key in _COMPARED_IN_METRIC},
            **{
                key: entry.run.row[key]
                for key in ("contention", "padding_safe", "calibration_overlap")
            },
            "name": entry.label,
            "test_set": group.title,
            **{key: entry.row[key] for key in ("cased_wer", "punctuation_error_rate")},
            **{
                key: entry.row[key] for key in ("ran_elsewhere", "missed_speech_s", "data_group_by")
            },
        }
        for group in study.groups
        for entry in group.entries
    ]
    return csv_text(records, list(records[0]))


def _as_stored(entry: Entry, key: str) -> Any:
    value = entry.row[key] if key == "normalizer" else setting(entry.run, key)
    return value if isinstance(value, int | float) else format_value(value)
