import pytest

from speecheval.corpus.readers.stm import Stm
from tests.support.corpora import hear, refusal, summary, write_audio, write_text


@pytest.mark.parametrize("audio", ["stm/call.sph", "sph/call.sph", "stm/wav/call.wav"])
def test_each_side_gets_its_own_channel(audio):
    write_audio(f"set/{audio}", [300, 700], 3, rate=8000, subtype="ULAW")
    write_text(
        "set/stm/call.stm",
        ';; LABEL "O" "Overall" ""',
        "call A caller 0.5 1.5 <o,f0,male> hello there",
        "call 2 agent 1 3 <unk> day",
        "call b agent 0 0.5 <o, f0> ignore_time_segment_in_scoring",
        "call b agent 0.5 1",
    )
    assert summary(Stm("set")) == [
        ("call-A-caller-0000500-0001500", "hello there", 300, 1),
        ("call-2-agent-0001000-0003000", "<unk> day", 700, 2),
        ("call-B-agent-0000500-0001000", "", 700, 0.5),
    ]


def test_alternatives_are_not_scored_in_silence(caplog):
    write_audio("a.wav")
    hear(Stm(str(write_text("a.stm", "a 1 s 0 1 { okay / ok } then"))))
    assert "1 references hold sclite's" in caplog.text


def test_every_bad_line_is_listed():
    write_audio("a.wav")
    write_text("a.stm", "a A s 0", "lost A s 0 1 x", "a Z s 0 1 x", "a B s 0 1 x", "a A s 0 9 x")
    message = refusal(Stm("a.stm"))
    for line, reason in enumerate(["not `file", "looked for", "its channel", "it asks", "it ends"]):
        assert f"a.stm:{line + 1}: {reason}" in message
