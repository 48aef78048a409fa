"""Recognise the shell commands in Kaldi and Lhotse manifests that only decode a file.

The file that such a command decodes is read directly, so the command need not be run. Each
supported program has a parser in this module. The parser raises ValueError or LookupError if the
command does more than decode, select or mix channels, and resample.
"""

import os
import shlex
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from speecheval.corpus.audio.ffmpeg import needs_sph2pipe
from speecheval.corpus.paths import locate_audio
from speecheval.corpus.utterance import Command


@dataclass(frozen=True)
class AudioSource:
    """A recording's audio: a file with an optional channel and rate, or a command to run."""

    audio: Path | Command
    channel: int | None = None
    rate: int | None = None
    mono: bool = False  # Whether the command selects one channel or mixes all channels down.


@dataclass(frozen=True)
class _Step:
    """What one decoding program, or a whole pipeline, reads and outputs.

    `file` is the input, with `-` for standard input. The other fields describe the output.
    """

    file: str
    channel: int | None = None
    rate: int | None = None
    mono: bool = False


def source_of_command(command: str, folder: Path) -> AudioSource:
    """Return the audio source for a shell command, such as `flac -cd a.flac` in a wav.scp.

    If the command only decodes a file, the source is that file. Otherwise the source is the command
    itself, which will have to be run.
    """
    try:
        step = _parse_pipeline(command)
    except (LookupError, ValueError, OverflowError):
        step = None
    if step:
        audio = locate_audio(step.file, folder, refuse_ambiguous=True)
        if not (os.path.isfile(audio) and needs_sph2pipe(audio)):
            return AudioSource(audio, channel=step.channel, rate=step.rate, mono=step.mono)
    return AudioSource(Command(command, _working_folder(command, folder)))


def _working_folder(command: str, folder: Path) -> Path:
    """Return the folder in which to run a manifest's shell command.

    As in Kaldi, this is the current working directory. But if the command names a file that exists
    only in `folder`, the manifest's folder, then the command runs there.
    """
    names = [argument.strip("'\"") for argument in command.split()]
    beside = any(os.path.isfile(folder / name) and not os.path.exists(name) for name in names)
    return folder.absolute() if beside else Path.cwd()


def _parse_pipeline(command: str) -> _Step:
    _require(not any(mark in command for mark in "$`;&<>*?\n"))
    stages = map(shlex.split, command.split("|"))
    whole, *later = (_PROGRAMS[Path(program).name](arguments) for program, *arguments in stages)
    _require(whole.file != "-")
    for step in later:
        _require(step.file == "-" and not (whole.mono and step.channel))
        channel = whole.channel if whole.mono else step.channel
        rate = min(filter(None, [whole.rate, step.rate]), default=None)
        whole = _Step(whole.file, channel=channel, rate=rate, mono=whole.mono or step.mono)
    return whole


def _options(
    arguments: list[str], flags: set[str], valued: set[str]
) -> tuple[dict[str, str], list[str]]:
    """Split a command's arguments into options and operands. An unknown option raises ValueError.

    `flags` are the known options that take no value, and `valued` are those that take one.
    """
    options, rest, pending = {}, [], list(arguments)
    while pending:
        argument = pending.pop(0)
        if argument in valued:
            options[argument] = pending.pop(0)
        elif argument in flags:
            options[argument] = ""
        elif argument.startswith("-") and argument != "-":
            raise ValueError(argument)
        else:
            rest.append(argument)
    return options, rest


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _cat(arguments: list[str]) -> _Step:
    (file,) = _options(arguments, set(), set())[1]
    return _Step(file)


def _flac(arguments: list[str]) -> _Step:
    apart = []
    for argument in arguments:
        is_cluster = argument[0] == "-" and argument[1:].isalpha()  # Such as -cds.
        apart += [f"-{letter}" for letter in argument[1:]] if is_cluster else [argument]
    flags = {"-c", "-d", "-s", "-f", "--stdout", "--decode", "--silent", "--totally-silent"}
    options, (file,) = _options(apart, flags, set())
    _require(options.keys() & {"-d", "--decode"})
    return _Step(file)


def _sph2pipe(arguments: list[str]) -> _Step:
    options, (file,) = _options(arguments, {"-p"}, {"-f", "-c"})
    channel = {None: None, "1": 0, "2": 1}[options.get("-c")]
    return _Step(file, channel, mono=channel is not None)


def _sox(arguments: list[str]) -> _Step:
    valued = {"-t", "-r", "-c", "-b", "-e"}
    flags = {"-q", "-R", "-D", "-V0", "-V1", "-V2"}
    # The input file is the first argument that is neither an option nor an option's value.
    pairs = pairwise(["", *arguments])
    is_file = [this not in valued | flags and before not in valued for before, this in pairs]
    first = is_file.index(True)
    # Other options before the input file describe raw audio, which has no header to read.
    _require(_options(arguments[:first], flags, valued)[0].keys() <= flags | {"-t"})
    options, (output, *effects) = _options(arguments[first + 1 :], flags, valued)
    _require(output == "-" and options.get("-t", "wav") in ("wav", "flac"))
    _require(options.get("-b", "16") in ("16", "24", "32") and options.get("-c", "1") == "1")
    _require(options.get("-e", "signed").startswith(("signed", "float")))
    step = _Step(arguments[first], rate=_hertz(options.get("-r")), mono="-c" in options)
    has_one_channel = False
    for effect, value in zip(effects[::2], effects[1::2], strict=True):
        if effect == "rate":
            step = replace(step, rate=min(filter(None, [step.rate, _hertz(value)])))
        else:
            _require(effect == "remix" or (effect, value) == ("channels", "1"))
            # After the audio has become mono, a remix no longer refers to the file's channels.
            _require(effect != "remix" or not has_one_channel)
            has_one_channel = True
            channel = int(value) - 1 if effect == "remix" and value != "-" else step.channel
            _require(channel is None or channel >= 0)
            step = replace(step, channel=channel, mono=True)
    return step


def _hertz(text: str | None) -> int | None:
    if text is None:
        return None
    rate = round(float(text.removesuffix("k")) * (1000 if text.endswith("k") else 1))
    _require(rate > 0)
    return rate


_PROGRAMS = {"cat": _cat, "flac": _flac, "sph2pipe": _sph2pipe, "sox": _sox}
