"""What the methods paragraph says of each test set, and of how it was scored."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from speecheval.console import counted
from speecheval.report.study import Group
from speecheval.report.wording import joined, scored_units
from speecheval.results.migrations import CHUNK_AND_RETRY
from speecheval.results.names import model_names
from speecheval.results.run import Run
from speecheval.results.selectors import setting
from speecheval.scoring.normalizers import built_in, merges_compounds

_NORMALIZERS = {
    "basic": "after folding case and removing punctuation and bracketed tags",
    "none": "without text normalisation",
    "whisper": "after Whisper's English text normalisation",
    "whisper_multilingual": "after Whisper's multilingual text normalisation",
}
_METRICS = {
    "wer": "WER is total word errors over total reference words",
    "cer": "CER is total character errors over total reference characters",
    "mer": "The mixed error rate (MER) is total errors over total reference tokens, where each "
    "character of a script without spaces and each other word is a token",
}
_WHISPER = ("transformers-greedy-fp32", "greedy-attention")
_OVERFLOWS = {
    "vad": "in segments cut at the pauses that Silero VAD found",
    "chunk": "in overlapping chunks",
    "long-form": "window by window, by Whisper's long-form decoding",
    CHUNK_AND_RETRY: "in overlapping chunks cut at quiet spots, with a second attempt at any "
    "speech that the model skipped",
}


def describe_test_sets(groups: Sequence[Group]) -> list[str]:
    """What holds for every one of several sets is said once, after them."""
    runs = [[entry.run for entry in group.entries] for group in groups]
    notes = [_languages(own) for own in runs]
    shared = [note for note in notes[0] if notes[1:] and all(note in own for own in notes)]
    sets = [
        _describe(group, [*(note for note in own if note not in shared), *_fates(members)])
        for group, own, members in zip(groups, notes, runs, strict=True)
    ]
    sentences = [f"We evaluated on {'; on '.join(sets)}."]
    sentences += [f"For every set, {joined(shared)}."] * bool(shared)
    if not any(run.row["chunked"] or run.row["cut"] for own in runs for run in own):
        is_grouped = any(own[0].row["data_group_by"] for own in runs)
        sentences += [f"Every {'segment' if is_grouped else 'utterance'} went to the model whole."]
    return sentences


def _describe(group: Group, notes: Sequence[str]) -> str:
    runs = [entry.run for entry in group.entries]
    row, utterances = group.baseline.row, runs[0].utterances()
    audio_s = sum(each["duration"] for each in utterances)
    facts = [f"{audio_s / 3600:.2f} hours" if audio_s >= 3600 else f"{audio_s:,.0f} seconds"]
    if row["ref_words"] and group.metric == "wer":
        facts += [counted(row["ref_words"], "reference word")]
    which = group.title if group.is_partial else f"all of {group.title}"
    if group.is_partial and row["data_limit"]:
        unit = "group" if row["data_group_by"] else "row"
        which = f"the first {counted(row['data_limit'], unit)} of {which}"
    if group.is_partial and row["data_sample_size"]:
        evenly = setting(runs[0], "data.sample_by") != "utterance"
        has_speakers = any(each["speaker"] for each in utterances)
        spread = "spread over speakers" if evenly and has_speakers else "drawn"
        which = f"a sample, {spread} with seed {row['data_seed']}, of {which}"
    if column := row["data_group_by"]:
        notes = [f"segments were transcribed apart, joined by {column} and scored whole", *notes]
    details = "; ".join([", ".join(facts), *notes])
    return f"{which}, with {scored_units(row)} ({details})"


def _languages(runs: Sequence[Run]) -> list[str]:
    names, models = model_names(runs), defaultdict(list)
    for run in runs:
        if told := setting(run, "model.language") or setting(run, "model.target_lang"):
            models[f"had the language set to {told}"].append(names[run.id])
        elif run.row["decoder"] in _WHISPER:
            models["had no language set"].append(names[run.id])
        if setting(run, "model.task") == "translate":
            models["translated into English"].append(names[run.id])
    counts, language = Counter(names.values()), joined(run.row["language"] for run in runs)
    return [f"the language is {language}"] * bool(language) + [
        f"{joined(own)} {what}"
        + " in some runs" * (len(own) < sum(counts[name] for name in {*own}))
        for what, own in models.items()
    ]


def _fates(runs: Sequence[Run]) -> list[str]:
    """Say what became of the utterances that were not simply transcribed and scored."""
    names = model_names(runs)
    fates: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        chunks = _OVERFLOWS.get(run.row["overflow"], "in parts")
        for key, fate in {
            "skipped": "unusable or marked to be ignored, and left out",
            "unlabelled": "without a reference, and only timed",
            "mixed_down": "mixed down to one channel",
            "with_notation": "scored with sclite's alternatives and optional words",
            "chunked": f"too long for one pass, and transcribed {chunks}",
            "cut": "cut short, and scored against the whole reference",
        }.items():
            if run.row[key]:
                fates[key, fate].append(run)
    notes = []
    for (key, fate), own in fates.items():
        counts = sorted({run.row[key] for run in own})
        models = {names[run.id] for run in own}
        is_all = len(own) == sum(names[run.id] in models for run in runs)
        where = "" if len(own) == len(runs) else (
            f"{'for' if is_all else 'in some runs of'} {joined(names[run.id] for run in own)}, "
        )  # fmt: skip
        verb = "was" if counts == [1] else "were"
        notes += [f"{where}{joined((f'{count:,}' for count in counts), 'or')} {verb} {fate}"]
    return notes


def describe_scoring(groups: Sequence[Group]) -> list[str]:
    """Say each thing once, with the test sets that it holds for unless that is all of them."""
    scored = [group for group in groups if group.baseline.error is not None]
    if not scored:
        return []
    metrics, texts, draws = defaultdict(list), defaultdict(list), defaultdict(list)
    for group in scored:
        run = group.baseline.run
        metrics[_METRICS[group.metric]].append(group.title)
        texts[_normalization(group.normalizer, group.metric)].append(group.title)
        if interval := run.record["interval"]:
            draws[f"over {interval['drawn_by']}s"].append(group.title)

    def each(found: dict[str, list[str]]) -> list[str]:
        return [
            text + f" (for {joined(titles)})" * (len(titles) < len(scored))
            for text, titles in found.items()
        ]

    sentences = [f"{text}." for text in each(metrics)]
    sentences += [f"Texts were compared {joined(each(texts))}."]
    sentences += [f"Error rates have 95% bootstrap intervals {joined(each(draws))}."] * bool(draws)
    rows = [entry.row for group in scored for entry in group.entries]
    if any(row["cased_wer"] is not None for row in rows):
        sentences += ["The cased WER keeps case and drops punctuation."]
    if any(row["punctuation_error_rate"] is not None for row in rows):
        marks = "full stops, commas and question marks"
        if all(row["schema_version"] >= 3 for row in rows):
            marks += ", as each script writes them"
        sentences += [f"The punctuation error rate is NeMo's, over {marks}."]
    return sentences


def _normalization(label: str, metric: str) -> str:
    merges = merges_compounds(label) and metric == "wer"
    if built_in(label) is None:
        return f"after the normaliser {label}"
    name, _, language = label.partition("+")[0].partition(":")
    text = _NORMALIZERS[name.partition("@")[0]] + f" by the rules for {language}" * bool(language)
    return text + ", with no error for a compound written as several words" * merges
