"""The credentials in a corpus's commands are used, and never stored."""

import pytest

from speecheval.corpus.opening import open_corpus
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.readers.kaldi import Kaldi
from speecheval.results.migrations import migrate_utterances
from tests.support.corpora import write_audio, write_text


@pytest.mark.parametrize(
    ("arguments", "masked"),
    [
        ("'https://bob:pw@host/a?X-Amz-Signature=abc'", "'https://***@host/a?X-Amz-Signature=***'"),
        ("-H 'X-Api-Key: abc' -u bob:pw", "-H 'X-Api-Key: ***' -u bob:***"),
    ],
)
def test_a_commands_credentials_are_masked(arguments, masked):
    write_audio("a.wav")
    command, expected = (f"true {each} && cat a.wav |" for each in (arguments, masked))
    write_text("data/wav.scp", f"u1 {command}")
    write_text("data/text", "u1 yes")
    with open_corpus(Kaldi("data"), CorpusOptions(allow_commands=True)) as corpus:
        assert corpus.audio_fields("u1")["audio_filepath"] == expected
    assert migrate_utterances([{"audio_filepath": command}], 2) == [{"audio_filepath": expected}]
