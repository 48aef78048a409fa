"""Streaming Whisper by the agreement of successive decodes."""

import numpy as np
import pytest

from speecheval.architectures.decoding import Beam, Greedy
from speecheval.architectures.stream import StreamSettings
from speecheval.architectures.whisper.agreement import AgreementStream, DecodedBuffer, TimedText
from speecheval.errors import RequestError, UnsupportedError
from speecheval.loaders.hf.whisper import WhisperModel
from tests.support.data import RATE, babble
from tests.support.families import load
from tests.support.searches import opened, recognize, streamed, transcripts_of
from tests.support.whisper import save_variant


def scripted(*decodes, left_s=100):
    """Stream 1 s for each decode. Return the transcripts, and each buffer's span in seconds.

    A decode is a text, or a list of (text, end in seconds) if it must have timestamps.
    """
    spans = []

    def decode(audio, timestamps, clock):
        found = decodes[len(spans)]
        assert timestamps == isinstance(found, list)
        spans.append((audio[0] / RATE, (audio[-1] + 1) / RATE))
        segments = found if timestamps else [(found, None)]
        return DecodedBuffer([TimedText(text, end and int(end * RATE)) for text, end in segments])

    stream = AgreementStream(decode, chunk=RATE, left=left_s * RATE)
    return transcripts_of(stream, np.arange(len(decodes) * RATE, dtype=np.float32), 1), spans


def test_a_word_is_committed_once_two_decodes_agree_on_it():
    found, _ = scripted(" The cap", " The cat sat.", " The cat Sat on", " The cat sat on it.")
    assert found == ["", "The", "The cat Sat", "The cat Sat on", "The cat Sat on it."]


@pytest.mark.parametrize(
    "later", [" we cannot go", " We, can knot go", " Oh we can not go", " can not go"]
)
def test_a_committed_word_is_neither_repeated_nor_revised_when_a_decode_changes_it(later):
    found, _ = scripted(" We can not", " We can not", later)
    assert found[-1] == "We can not go"


def test_a_script_without_spaces_is_committed_character_by_character():
    found, _ = scripted("今天天", "今天，天气", "今天，天气 ok好")
    assert found == ["", "今天，天", "今天，天气", "今天，天气 ok好"]


def test_a_full_buffer_is_cut_after_the_last_committed_segment():
    timed = [(" a", 0.5), (" b", 1.5), (" c d", 3)]
    found, spans = scripted(" a", " a b c", timed, [(" c d", 1.5), (" e", 2.5)], left_s=2)
    assert spans[-1] == (1.5, 4)
    assert found == ["", "a", "a b c", "a b c d", "a b c d e"]


def test_committed_words_that_the_timed_decode_leaves_out_are_not_repeated():
    found, spans = scripted(" one two", " one two", [(" one", 1.5)], [(" two six", 2)], left_s=2)
    assert (found[-1], spans[-1]) == ("one two six", (1.5, 4))


def test_a_word_invented_in_silence_hides_no_later_word():
    found, _ = scripted(" you", " you", [], [(" yes", 2.5)], left_s=2)
    assert found[-1] == "you yes"


@pytest.mark.parametrize(
    ("timed", "shown", "kept_from_s"),
    [
        ([(" a", 0.5), (" b", 1.5), (" c", 2.5)], "a b", 1.5),
        ([(" a b c", None)], "a b c", 3),
        ([(" a b c", 29)], "a b c", 3),
        ([(" a", 0.5)], "a", 1),
        ([], "", 1),
    ],
    ids=["segments", "unfinished", "ends in the padding", "then silence", "silence"],
)
def test_without_agreement_words_are_committed_before_their_audio_is_dropped(
    timed, shown, kept_from_s
):
    last = "" if kept_from_s == 3 else []
    found, spans = scripted(" x", " y", timed, last, left_s=2)
    assert (found[2], spans[3]) == (shown, (kept_from_s, 4))


@pytest.fixture(scope="module")
def folder(tiny_whisper, tmp_path_factory):
    return save_variant(tiny_whisper, tmp_path_factory.mktemp("variant") / "whisper")


@pytest.mark.parametrize("decoding", [Greedy(), Beam(beam_size=2)])
def test_a_chunk_that_covers_the_utterance_gives_the_offline_transcript(folder, decoding):
    model, audio = load(WhisperModel(str(folder))), babble(2.0, 0)
    offline = recognize(model, {"a": audio}, decoding)["a"].text
    with opened(model, decoding) as recognizer:
        settings = model.resolve_stream(StreamSettings(30), decoding)
        assert streamed(recognizer, audio, settings) == ["", offline]
    assert offline


def test_both_decoders_stream_alike_and_later_audio_changes_no_earlier_result(folder):
    audio, settings = babble(4.5, 0), StreamSettings(1, left_s=1)
    changed = np.concatenate([audio[: 3 * RATE], 30 * babble(1.5, 1)])
    model = load(WhisperModel(str(folder), prompt="abc"))
    with opened(model, Greedy()) as recognizer:
        first, second = (streamed(recognizer, each, settings) for each in (audio, changed))
    assert first[:3] == second[:3]
    assert first[2]
    assert first[3:] != second[3:]
    model = load(WhisperModel(str(folder), prompt="abc", decoder="transformers"))
    with opened(model, Greedy()) as recognizer:
        assert streamed(recognizer, audio, settings) == first


def test_the_buffer_and_a_chunk_must_fit_whispers_window(folder):
    model = load(WhisperModel(str(folder)))
    assert model.resolve_stream(StreamSettings(0.7), Greedy()) == StreamSettings(0.7, left_s=29.3)
    with pytest.raises(UnsupportedError, match=r"Leave out scenario\.right_seconds"):
        model.resolve_stream(StreamSettings(2, right_s=1), Greedy())
    with opened(model, Greedy()) as recognizer:
        plan = recognizer.plan_streams({"a": 3600 * RATE}, StreamSettings(2, left_s=28))
        assert (len(plan.batches), plan.overflow) == (1, None)
        with pytest.raises(RequestError, match=r"31\.00 s.* at most 30\.0"):
            recognizer.plan_streams({"a": 3600 * RATE}, StreamSettings(2, left_s=29))


@pytest.mark.parametrize("decoder", ["runtime", "transformers"])
def test_a_checkpoint_without_timestamps_is_refused_where_it_needs_them(tiny_whisper, decoder):
    model = load(WhisperModel(str(tiny_whisper), decoder=decoder))
    with pytest.raises(UnsupportedError, match="needs timestamp tokens"):
        recognize(model, {"a": babble(31, 0)}, Greedy())
    with opened(model, Greedy()) as recognizer, pytest.raises(UnsupportedError, match="timestamp"):
        streamed(recognizer, babble(3, 0), StreamSettings(1, left_s=1))
