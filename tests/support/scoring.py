"""Score texts and files as `speecheval.score` does, without the cost of composing a config."""

from pathlib import Path

from speecheval.scoring.matching.by_id import as_texts
from speecheval.scoring.matching.files import TranscriptReader, match_files, match_texts
from speecheval.scoring.normalizers import make_normalizer
from speecheval.scoring.result import total_scores
from speecheval.scoring.score import score


def score_pair(reference, hypothesis, keywords=(), **options):
    """Score one utterance. `options` are those of the `basic` normaliser."""
    matched = match_texts(as_texts("r", {"u": reference}), as_texts("h", {"u": hypothesis}), "fail")
    return _totals(matched, keywords, **options)


def score_files(ref, hyp, on_mismatch="fail", **reader_keys):
    reader = TranscriptReader(**reader_keys)
    return _totals(match_files(Path(ref), Path(hyp), reader=reader, on_mismatch=on_mismatch))


def errors_and_words(scores):
    return scores.substitutions + scores.deletions + scores.insertions, scores.ref_words


def _totals(matched, keywords=(), **options):
    normalizer = make_normalizer("basic", "speecheval.scoring.normalizers.basic", **options)
    return total_scores(matched, score(matched.transcripts, normalizer), keywords=keywords)
