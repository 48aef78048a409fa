"""The manifests are written by Lhotse itself, and compared with the audio that it loads."""

import numpy as np
import pytest
import soundfile
from hypothesis import example, given, settings
from hypothesis import strategies as st

from speecheval.corpus.readers.lhotse import Lhotse
from tests.support.corpora import RATE, hear, refusal, summary, write_audio, write_text
from tests.support.data import babble

RECORDING = {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
SAID = {"id": "u", "recording_id": "r", "start": 0, "duration": 1, "channel": 0, "text": "yes"}


@pytest.fixture
def manifests():
    lhotse = pytest.importorskip("lhotse")
    soundfile.write("call.wav", np.stack([babble(4, 0), babble(4, 1)], 1), RATE)
    recordings = lhotse.RecordingSet.from_recordings([lhotse.Recording.from_file("call.wav")])
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(f"u{i}", "call", start, 0.75, i % 2, f"text {i}", speaker=f"s{i}")
        for i, start in enumerate([0.5, 1.25, 2.01])
    )
    return recordings, supervisions, lhotse.CutSet.from_manifests(recordings, supervisions)


@pytest.mark.parametrize("form", ["pair.jsonl.gz", "pair.json", "cuts", "trimmed", "shifted"])
def test_the_audio_is_what_lhotse_loads(manifests, form):
    recordings, supervisions, cuts = manifests
    trimmed = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
    if form.startswith("pair"):
        recordings.to_file(form.replace("pair", "recordings"))
        supervisions.to_file(form.replace("pair", "supervisions"))
    else:
        shifted = type(cuts).from_cuts(cut.truncate(offset=0.25) for cut in cuts)
        {"cuts": cuts, "trimmed": trimmed, "shifted": shifted}[form].to_file("cuts.jsonl.gz")
    found = hear(Lhotse("."))
    assert len(found) == 3
    for cut in trimmed:
        (said,) = cut.supervisions
        ours = found[said.id]
        assert (ours.text, ours.speaker) == (said.text, said.speaker)
        np.testing.assert_array_equal(ours.audio, cut.load_audio()[0])


def test_cuts_that_change_the_audio_are_refused(manifests):
    cut = next(iter(manifests[2].trim_to_supervisions(keep_overlapping=False)))
    type(manifests[2]).from_cuts([cut.perturb_speed(1.1), cut.pad(2)]).to_file("cuts.jsonl")
    message = refusal(Lhotse("cuts.jsonl"))
    assert "cuts.jsonl:1: it applies Speed" in message
    assert "cuts.jsonl:2: it is a MixedCut" in message


def test_the_split_picks_among_a_folders_manifests():
    write_audio("m/a.wav")
    for split in ("test", "test-other", "dev"):
        write_text(f"m/set_recordings_{split}.jsonl", RECORDING)
        write_text(f"m/set_supervisions_{split}.jsonl", SAID | {"id": split})
    assert "data.split" in refusal(Lhotse("m"))
    assert list(hear(Lhotse("m", "test"))) == ["test"]
    assert list(hear(Lhotse("m", "other"))) == ["test-other"]
    assert list(hear(Lhotse("m/set_recordings_dev.jsonl"))) == ["dev"]


def test_a_channel_may_lie_in_a_file_of_its_own_behind_a_pipe():
    write_audio("b.flac", 700)
    second = {"type": "command", "channels": [1], "source": "flac -c -d b.flac"}
    write_text("recordings.jsonl", RECORDING | {"sources": [*RECORDING["sources"], second]})
    write_text("supervisions.jsonl", SAID | {"channel": 1})
    assert summary(Lhotse(".")) == [("u", "yes", 700, 1)]


def test_every_bad_row_is_listed():
    remote = {"id": "far", "sources": [{"type": "url", "channels": [0], "source": "s3://a"}]}
    write_text("recordings.jsonl", RECORDING, remote)
    changes = [{"recording_id": "lost"}, {"recording_id": "far"}, {"channel": 3}, {"start": "x"}]
    write_text("supervisions.jsonl", *(SAID | change for change in changes), {"id": "v"})
    message = refusal(Lhotse("."))
    reasons = ["its recording lost", "its audio is of", "no one audio", "its fields", "it has no"]
    for line, reason in enumerate(reasons, 1):
        assert f"supervisions.jsonl:{line}: {reason}" in message


SPANS = st.lists(
    st.tuples(st.integers(0, 25), st.integers(3, 14), st.integers(0, 1)), min_size=1, max_size=4
)


@settings(max_examples=20)
@example(spans=[(7, 14, 0)], form="windows")
@given(SPANS, st.sampled_from(["whole", "trimmed", "overlapping", "windows"]))
def test_each_supervision_counts_once_or_is_refused_if_no_cut_covers_it(manifests, spans, form):
    import lhotse

    # Lhotse keeps overlapping supervisions only on one channel.
    if form == "overlapping":
        spans = [(start, length, 0) for start, length, _ in spans]
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(f"u{i}", "call", start / 10, length / 10, channel, f"text {i}")
        for i, (start, length, channel) in enumerate([*spans, (30, 5, 0), (35, 4, 1)])
    )
    cuts = lhotse.CutSet.from_manifests(manifests[0], supervisions)
    wanted = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
    written = {
        "whole": cuts,
        "trimmed": wanted,
        "overlapping": cuts.trim_to_supervisions(),
        "windows": cuts.cut_into_windows(2.0),
    }[form].to_eager()
    written.to_file("cuts.jsonl")
    if form == "windows" and any(start < 20 < start + length for start, length, _ in spans):
        assert any(each.start < 0 for cut in written for each in cut.supervisions)
        assert "reaches outside the cut" in refusal(Lhotse("cuts.jsonl"))
        return
    found = [each for each in hear(Lhotse("cuts.jsonl")).values() if each.text]
    assert sorted(each.text for each in found) == sorted(each.text for each in supervisions)
    if form != "windows":
        loaded = {cut.supervisions[0].text: cut.load_audio()[0] for cut in wanted}
        for each in found:
            np.testing.assert_array_equal(each.audio, loaded[each.text])


def test_supervisions_that_share_an_id_at_other_times_are_not_taken_for_one():
    write_audio("a.wav", seconds=4)
    said = [SAID | {"id": "0"}, SAID | {"id": "1", "start": 1}]
    cuts = [
        {
            "id": f"c{n}",
            "start": 2 * n,
            "duration": 2,
            "channel": 0,
            "recording": RECORDING,
            "supervisions": said[: 2 - n],
        }
        for n in (0, 1)
    ]
    assert list(hear(Lhotse(str(write_text("cuts.jsonl", *cuts))))) == ["0", "1", "c1"]


STEREO = {"id": "r", "sources": [{"type": "file", "channels": [0, 1], "source": "a.wav"}]}


def one_cut(channel, *supervisions, recording=STEREO):
    write_audio("a.wav", [300, 700])
    cut = {"id": "c", "start": 0, "duration": 1, "channel": channel, "recording": recording}
    return Lhotse(str(write_text("cuts.jsonl", cut | {"supervisions": supervisions})))


@pytest.mark.parametrize(
    ("of_cut", "own", "hertz"),
    [([0, 1], 1, 700), ([0, 1], [1], 700), ([0, 1], 0, 300), (1, [0, 1], 700), (1, None, 700)],
)
def test_a_supervision_is_heard_on_its_own_channel_of_the_cut(of_cut, own, hertz, caplog):
    said = SAID | {"channel": own}
    assert summary(one_cut(of_cut, said)) == [("c", "yes", hertz, 1)]
    found = summary(one_cut(of_cut, said, said | {"id": "v"}))
    assert found == [("u", "yes", hertz, 1), ("v", "yes", hertz, 1)]
    assert not caplog.text


def test_a_channel_that_is_in_doubt_is_refused():
    assert "on another channel than the cut" in refusal(one_cut(0, SAID | {"channel": 1}))
    assert "names no channel" in refusal(one_cut(None, SAID | {"channel": None}))
    assert "it states 1 channel, and" in refusal(one_cut(0, SAID, recording=RECORDING))
    twice = STEREO | {"sources": [*STEREO["sources"], *RECORDING["sources"]]}
    assert "several of its recording's sources" in refusal(one_cut(0, SAID, recording=twice))


def test_no_supervision_or_recording_is_lost_to_a_namesake():
    assert "used twice" in refusal(one_cut(0, SAID, SAID | {"text": "no"}))
    write_text("recordings.jsonl", RECORDING, STEREO)
    write_text("supervisions.jsonl", SAID)
    assert "several different recordings" in refusal(Lhotse("supervisions.jsonl"))
