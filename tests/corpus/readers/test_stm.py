import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from speecheval.corpus.readers.stm import Stm
from tests.support.corpora import hear, refusal, summary, write_audio, write_text
from tests.support.data import RATE, babble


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


def test_alternatives_that_are_not_closed_are_refused():
    write_audio("a.wav")
    assert "a.stm:1: its reference has a { that no } closes" in refusal(
        Stm(str(write_text("a.stm", "a 1 s 0 1 { okay / ok then")))
    )


def test_every_bad_line_is_listed():
    write_audio("a.wav")
    write_text("a.stm", "a A s 0", "lost A s 0 1 x", "a Z s 0 1 x", "a A s 1 0 x", "a A s 0 9 x")
    message = refusal(Stm("a.stm"))
    for line, reason in enumerate(
        ["not `file", "looked for", "its channel", "it ends at 0", "it ends"]
    ):
        assert f"a.stm:{line + 1}: {reason}" in message


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from("AB12"), st.integers(0, 150), st.integers(1, 50)),
        min_size=1,
        max_size=4,
        unique=True,
    ),
    st.booleans(),
)
def test_segments_follow_nists_rules_and_a_mono_file_serves_either_side(rows, mono):
    audio = np.stack([babble(2, 0), babble(2, 1)], 1)
    if mono:
        audio = audio[:, :1]
    soundfile.write("call.wav", audio, RATE, "FLOAT")
    write_text(
        "a.stm", *(f"call {side} s {a / 100} {(a + n) / 100} <o> w{a}" for side, a, n in rows)
    )
    for (side, start, length), found in zip(rows, hear(Stm("a.stm")).values(), strict=True):
        wanted = audio[160 * start : 160 * (start + length), -1 if side in "B2" else 0]
        assert (found.text, found.audio.tolist()) == (f"w{start}", wanted.tolist())
