"""The commands of Kaldi and Lhotse recipes that only decode a file, understood without a shell."""

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from speecheval.corpus.compressed import needs_sph2pipe
from speecheval.corpus.utterance import Command, locate


@dataclass(frozen=True)
class Source:
    """`mono` says that the command has settled the channel, by choosing one or by mixing down."""

    audio: Path | Command
    channel: int | None = None
    rate: int | None = None
    mono: bool = False


@dataclass(frozen=True)
class _Step:
    file: str
    channel: int | None = None
    rate: int | None = None
    mono: bool = False


def find_source(command: str, folder: Path) -> Source:
    """Return the file that a pipeline decodes or, if it does anything more, the command itself."""
    step = _understand(command)
    if step:
        audio = locate(step.file, folder, either=True)
        if not (os.path.isfile(audio) and needs_sph2pipe(audio)):
            return Source(audio, step.channel, step.rate, step.mono)
    return Source(Command(command, _working_folder(command, folder)))


def _working_folder(command: str, folder: Path) -> Path:
    """Run in the launch folder, as Kaldi does, unless the files named lie only beside the list."""
    words = [word.strip("'\"") for word in command.split()]
    beside = any(os.path.isfile(folder / word) and not os.path.exists(word) for word in words)
    return folder.absolute() if beside else Path.cwd()


def _understand(command: str) -> _Step | None:
    if any(mark in command for mark in "$`;&<>*?\n"):
        return None
    whole = None
    for stage in command.split("|"):
        try:
            program, *words = shlex.split(stage)
            step = _PROGRAMS[Path(program).name](words)
        except (LookupError, ValueError, OverflowError):
            return None
        if (step.file == "-") != (whole is not None):
            return None
        if whole is not None:
            rates = [rate for rate in (whole.rate, step.rate) if rate]
            if whole.mono and step.channel:
                return None
            channel = whole.channel if whole.mono else step.channel
            step = _Step(whole.file, channel, min(rates, default=None), whole.mono or step.mono)
        whole = step
    return whole


def _options(
    words: list[str], flags: set[str], valued: set[str]
) -> tuple[dict[str, str], list[str]]:
    """Split words into known options and the rest. Any other option raises ValueError."""
    options, rest, pending = {}, [], list(words)
    while pending:
        word = pending.pop(0)
        if word in valued:
            options[word] = pending.pop(0)
        elif word in flags:
            options[word] = ""
        elif word.startswith("-") and word != "-":
            raise ValueError(word)
        else:
            rest.append(word)
    return options, rest


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _cat(words: list[str]) -> _Step:
    (file,) = _options(words, set(), set())[1]
    return _Step(file)


def _flac(words: list[str]) -> _Step:
    apart = [
        part
        for word in words
        for part in (
            [f"-{c}" for c in word[1:]] if word[0] == "-" and word[1:].isalpha() else [word]
        )
    ]
    flags = {"-c", "-d", "-s", "-f", "--stdout", "--decode", "--silent", "--totally-silent"}
    options, (file,) = _options(apart, flags, set())
    _require(options.keys() & {"-d", "--decode"})
    return _Step(file)


def _sph2pipe(words: list[str]) -> _Step:
    options, (file,) = _options(words, {"-p"}, {"-f", "-c"})
    channel = {None: None, "1": 0, "2": 1}[options.get("-c")]
    return _Step(file, channel, mono=channel is not None)


def _sox(words: list[str]) -> _Step:
    valued = {"-t", "-r", "-c", "-b", "-e"}
    flags = {"-q", "-R", "-D", "-V0", "-V1", "-V2"}
    first = next(
        (i for i, word in enumerate(words) if _is_file(words, i, valued, flags)), len(words)
    )
    # Options before the input describe a file with no header, which we could not read.
    _require(_options(words[:first], flags, valued)[0].keys() <= flags | {"-t"})
    options, (output, *effects) = _options(words[first + 1 :], flags, valued)
    _require(output == "-" and options.get("-t", "wav") in ("wav", "flac"))
    _require(options.get("-b", "16") in ("16", "24", "32") and options.get("-c", "1") == "1")
    _require(options.get("-e", "signed").startswith(("signed", "float")))
    step = _Step(words[first], rate=_hertz(options.get("-r")), mono="-c" in options)
    has_one_channel = False
    for effect, value in zip(effects[::2], effects[1::2], strict=True):
        if effect == "rate":
            step = replace(step, rate=min(filter(None, [step.rate, _hertz(value)])))
        else:
            _require(effect == "remix" or (effect, value) == ("channels", "1"))
            # A second remix counts the channels that the first one left.
            _require(effect != "remix" or not has_one_channel)
            has_one_channel = True
            channel = int(value) - 1 if effect == "remix" and value != "-" else step.channel
            _require(channel is None or channel >= 0)
            step = replace(step, channel=channel, mono=True)
    return step


def _is_file(words: list[str], index: int, valued: set[str], flags: set[str]) -> bool:
    return words[index] not in valued | flags and (index == 0 or words[index - 1] not in valued)


def _hertz(text: str | None) -> int | None:
    if text is None:
        return None
    rate = round(float(text.removesuffix("k")) * (1000 if text.endswith("k") else 1))
    _require(rate > 0)
    return rate


_PROGRAMS = {"cat": _cat, "flac": _flac, "sph2pipe": _sph2pipe, "sox": _sox}
