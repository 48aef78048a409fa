"""Models that are functions, in each form that a `_target_` can take."""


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
