"""The methods paragraph on noise, reverberation, codecs and the other perturbations."""

from collections.abc import Iterator, Sequence

from speecheval.console import counted
from speecheval.corpus.perturb.codecs import CODECS
from speecheval.corpus.perturb.settings import WHITE, Perturbation, source_name
from speecheval.report.methods.wording import in_which_runs
from speecheval.report.study import Entry
from speecheval.results.formatting import joined
from speecheval.results.run import Run


def describe_perturbations(entries: Sequence[Entry]) -> Iterator[str]:
    runs = [entry.run for entry in entries if entry.run.row["perturbation"]]
    if not runs:
        return
    settings = [Perturbation(**run.record["config"]["perturb"]) for run in runs]
    steps = list(_steps(settings))
    where = "The" if len(runs) == len(entries) else "In the perturbed conditions, the"
    start = f"{where} audio was resampled to 16 kHz, and each utterance then went through"
    if len(steps) == 1:
        yield f"{start} {steps[0]}."
    else:
        yield f"{start} the steps of its condition, in this order: {'; '.join(steps)}."
    if any(each.rir for each in settings):
        yield "Each impulse response was scaled to unit energy, and its delay was removed."
    if any(each.noise for each in settings):
        yield (
            "The signal-to-noise ratio (SNR) is 10 log10 of the energy of the whole utterance, "
            "pauses included, over that of the noise."
        )
    if any(each.noise and each.rir for each in settings):
        yield "The SNR was set on the reverberant speech."
    if any(each.noise and each.codec for each in settings):
        yield "The SNR was set before the codec, which can change it."
    if seeds := sorted({each.seed or 0 for each in settings if each.noise or each.rir}):
        yield (
            "The random draws depended only on the utterance's id and on the seed "
            f"({joined(seeds, 'or')}), so all systems got the same audio in each condition."
        )
    if any(run.row["calibration_hash"] for run in runs):
        yield "The audio for calibrating int8 was not perturbed."
    yield from in_which_runs(entries, _exceptions)


def _steps(settings: Sequence[Perturbation]) -> Iterator[str]:
    """Yield a phrase for each step that any of `settings` uses, in the order of the steps."""

    def numbers(key: str, pattern: str = "g") -> str:
        values = {getattr(each, key) for each in settings} - {None}
        return joined((format(value, pattern) for value in sorted(values)), "or")

    if speeds := numbers("speed"):
        yield f"a change of speed and pitch by a factor of {speeds}"
    if rooms := [source_name(each.rir) for each in settings if each.rir]:
        yield f"convolution with an impulse response from {joined(rooms, 'or')}"
    if noises := [_noise(each.noise) for each in settings if each.noise]:
        yield f"the addition of {joined(noises, 'or')} at an SNR of {numbers('snr_db')} dB"
    if gains := numbers("gain_db", "+g"):
        yield f"a gain of {gains} dB"
    if codecs := [_codec(each.codec, each.bitrate) for each in settings if each.codec]:
        yield f"encoding and decoding with {joined(codecs, 'or')}"


def _noise(noise: str) -> str:
    return "white Gaussian noise" if noise == WHITE else f"a random excerpt of {source_name(noise)}"


def _codec(name: str, bitrate: int | None) -> str:
    codec = CODECS[name]
    text = f"{codec.title} at {codec.rate // 1000} kHz"
    return f"{text} and {bitrate / 1000:g} kbit/s" if bitrate else text


def _exceptions(run: Run) -> dict[str, object]:
    clipped, silent = run.row["clipped"] or 0, run.row["silent"] or 0
    return {
        f"the codec clipped {counted(clipped, 'utterance')}": clipped,
        f"{counted(silent, 'silent utterance')} got no noise": silent,
    }
