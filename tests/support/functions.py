"""Models that are functions, in each form that a `_target_` can take."""

import os


def lengths(waveforms, word="samples"):
    return [f"{len(each)} {word}" for each in waveforms]


def make(word):
    return lambda waveforms: lengths(waveforms, word)


class Recognizer:
    def __init__(self, word="samples", weights=None):
        self.word = word

    def __call__(self, waveforms):
        yield from lengths(waveforms, self.word)


def neither():
    return 7


class Counted:
    """Adds a line to the file `log` when it is built, and crashes on audio of `fatal` samples."""

    def __init__(self, word="samples", fatal=None):
        self.word, self.fatal = word, fatal
        with open("log", "a") as stream:
            stream.write("loaded\n")

    def __call__(self, waveforms):
        if len(waveforms[0]) == self.fatal:
            os._exit(9)
        return [self.word] * len(waveforms)
