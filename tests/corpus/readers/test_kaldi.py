import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speecheval.corpus.pipes import source_of_command
from speecheval.corpus.readers.kaldi import Kaldi
from speecheval.corpus.utterance import Command
from tests.support.corpora import hear, refusal, summary, write_audio, write_text


def folder(*recordings, **files):
    write_text("data/wav.scp", *recordings)
    for name, lines in files.items():
        write_text(f"data/{name}", *lines)
    return Kaldi("data")


def test_segments_take_their_text_speaker_and_side():
    write_audio("data/call.wav", [300, 700], 3, rate=8000)
    reader = folder(
        "call-A call.wav",
        "call-B\tcall.wav",
        segments=["u1 call-A 0.5 1.5", "u2 call-B 1 -1", "u3 call-A 0 0.5 1"],
        text=["u2  good  day ", "u1", "u3 yes"],
        utt2spk=["u1 caller", "u2 agent"],
        reco2file_and_channel=["call-A call A", "call-B call B"],
    )
    wanted = [("u1", "", 300, 1), ("u2", "good  day", 700, 2), ("u3", "yes", 700, 0.5)]
    assert summary(reader) == summary(Kaldi("data/wav.scp")) == wanted
    assert [each.speaker for each in hear(reader).values()] == ["caller", "agent", None]


def test_a_side_that_was_already_split_off_is_transcribed_whole():
    write_audio("data/my call.wav", 700)
    reader = folder("b my call.wav", reco2file_and_channel=["b call B"])
    assert summary(reader) == [("b", None, 700, 1)]


@pytest.mark.parametrize(
    ("pipe", "hertz"),
    [
        ("flac -c -d -s a.flac", 500),
        ("/usr/bin/flac -cds a.flac", 500),
        ("cat a.flac", 500),
        ("flac --decode --stdout --silent 'a.flac'", 500),
        ("sox a.flac -t wav -", 500),
        ("sox -t flac a.flac -r 16k -b 16 -c 1 -e signed-integer -t wav -", 500),
        ("sox call.sph -t wav - remix 2", 700),
        ("sph2pipe -f wav -p -c 1 call.sph", 300),
        ("sph2pipe -f wav -p -c 2 call.sph | sox -t wav - -r 16000 -t wav -", 700),
    ],
)
def test_a_pipe_that_only_decodes_needs_no_program(pipe, hertz, monkeypatch):
    monkeypatch.setenv("PATH", "")
    write_audio("data/a.flac", 500)
    write_audio("data/call.sph", [300, 700], rate=8000, subtype="ULAW")
    assert summary(folder(f"u {pipe} |")) == [("u", None, hertz, 1)]


def test_a_pipe_that_lowers_the_rate_loses_the_high_band():
    write_audio("data/a.wav", 6000)
    found = hear(folder("u sox a.wav -r 8000 -t wav - |"))["u"].audio
    assert np.abs(found[1000:-1000]).max() < 1e-3


@pytest.mark.parametrize(
    "pipe",
    [
        "python augment.py a.wav",
        "sox a.wav -t wav - speed 0.9",
        "sox -v 2 a.wav -t wav -",
        "sox a.wav -b 8 -t wav -",
        "sox a.wav b.wav -t wav -",
        "sox -r 8000 a.raw -t wav -",
        "sox a.wav -r inf -t wav -",
        "flac -c a.wav",
        "flac -cd --skip=100 a.flac",
        "sph2pipe -t 1:2 a.sph",
        "cat a.wav; touch b",
        "cat $HOME/a.wav",
        "cat a.wav | tee b",
        "",
    ],
)
def test_a_pipe_that_does_more_stays_a_command(pipe):
    assert source_of_command(pipe, Path.cwd()).audio == Command(pipe, Path.cwd())


def test_a_file_that_only_sph2pipe_decodes_is_left_to_it():
    Path("a.sph").write_bytes(b"NIST_1A\n   1024\nsample_coding -s27 ulaw,embedded-shorten-v2.00\n")
    assert isinstance(source_of_command("sph2pipe -f wav a.sph", Path.cwd()).audio, Command)


def test_a_command_runs_only_when_allowed_and_once_for_all_its_segments():
    write_audio("data/a.wav", 500)
    reader = folder("r echo x >> ran; cat a.wav |", segments=["u1 r 0 0.5", "u2 r 0.5 1"])
    assert "data.allow_commands=true" in refusal(reader)
    assert "data.allow_commands=true" in refusal(reader, on_error="skip")
    assert not list(Path().rglob("ran"))
    assert [each.pitch for each in hear(reader, allow_commands=True).values()] == [500, 500]
    assert Path("data/ran").read_text() == "x\n"


def test_a_command_that_fails_is_reported_with_what_it_said():
    reader = folder("u (echo out of tape >&2; exit 3) | cat |")
    assert "exit status 3: out of tape" in refusal(reader, allow_commands=True)


def test_audio_is_found_from_the_recipes_folder_unless_that_is_ambiguous():
    write_audio("audio/a.wav", 300)
    reader = folder("u audio/a.wav")
    assert hear(reader)["u"].pitch == 300
    shutil.copytree("audio", "data/audio")
    assert hear(reader)["u"].pitch == 300
    write_audio("data/audio/a.wav", 700)
    assert "they differ" in refusal(reader)


def test_files_that_disagree_are_reported_together():
    write_audio("data/a.wav")
    message = refusal(
        folder(
            "r a.wav",
            "r a.wav",
            "ark wav.ark:12",
            segments=["u1 r 0 1", "u2 lost 0 1", "u3 r 0", "u4 r 0 1", "u6 ark 0 1"],
            text=["u1 yes", "u2 yes", "u3 yes", "u5 yes", "u6 yes"],
        )
    )
    for line in [
        "wav.scp:2: the id r is used twice",
        "segments:2: its recording lost is not in wav.scp",
        "segments:3: not `utterance",
        "text:4: u5 has a transcript, but no line in segments",
        "segments:5: its audio lies in",
    ]:
        assert line in message
    assert "no wav.scp" in refusal(Kaldi("."))


SEGMENTS = st.lists(
    st.tuples(st.integers(0, 9999), st.integers(1, 9999), st.text('aé|"# ', max_size=8)), max_size=6
)


@given(SEGMENTS, st.sampled_from([" ", "\t", "  "]), st.randoms())
def test_files_are_joined_by_id_in_any_order(segments, gap, random):
    rows = [(f"u{i}", a / 100, b / 100, text.strip()) for i, (a, b, text) in enumerate(segments)]
    texts = [f"{name}{gap}{text}\r" for name, _, _, text in rows]
    random.shuffle(texts)
    times = [gap.join([name, "r", f"{a:.2f}", f"{a + b:.2f}"]) for name, a, b, _ in rows]
    found = folder("r a.wav", segments=times, text=texts).read()
    assert [(u.id, u.offset_s, round(u.duration_s, 6), u.text) for u in found] == rows
