from pathlib import Path

from speecheval.corpus.readers.files import Files
from tests.support.corpora import hear, refusal, write_audio, write_text


def test_a_file_a_folder_or_a_glob():
    for name in ["b.WAV", "a [1].flac", "deep/c.mp3", ".hidden/d.wav", "../elsewhere/e.wav"]:
        write_audio(f"calls [x]/{name}", seconds=0.3)
    write_text("calls [x]/._b.wav", "a resource fork")
    write_text("calls [x]/notes.md", "not audio")
    Path("calls [x]/linked").symlink_to("../elsewhere")
    assert list(hear(Files("calls [x]"))) == ["a [1]", "b", "c", "e"]
    assert list(hear(Files("calls [x]/a [1].flac"))) == ["a [1]"]
    assert list(hear(Files("**/*.mp3"))) == ["c"]
    assert "matches no audio file" in refusal(Files("*.ogg"))


def test_files_of_one_name_are_told_apart_by_their_folders():
    write_audio("set/x/a.wav")
    write_audio("set/y/a.wav")
    assert list(hear(Files("set"))) == ["x/a.wav", "y/a.wav"]


def test_a_transcript_beside_its_audio_is_picked_up(caplog):
    beside = {
        "a": ("a.txt", "\ufeffgood\r\nday"),
        "b": ("b.lab", "good day"),
        "c": ("c.wav.txt", "good day"),
        "d": ("d.TXT", "0 16000 good day"),
    }
    write_text("d.PHN", "0 16000 h#")
    for name, (file, text) in beside.items():
        write_audio(f"{name}.wav")
        write_text(file, text)
    assert [each.text for each in hear(Files(".")).values()] == ["good day"] * 4
    write_audio("e.wav")
    assert hear(Files("."))["e"].text is None
    assert "1 of 5 utterances, such as" in caplog.text
