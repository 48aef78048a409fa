import shutil

import pytest

from speecheval.corpus.readers.librispeech import LibriSpeech
from tests.support.corpora import hear, refusal, summary, write_audio
from tests.support.servers import SPLIT, archive_server, write_split


@pytest.fixture(autouse=True)
def _split():
    write_split()


@pytest.fixture
def server(monkeypatch, empty_cache):
    with archive_server(monkeypatch) as local:
        local.reader = LibriSpeech(url=local.url)
        yield local


@pytest.mark.parametrize("path", ["disk", "disk/LibriSpeech", "disk/LibriSpeech/test-clean"])
def test_any_level_of_the_layout_can_be_named(path):
    assert summary(LibriSpeech(path)) == SPLIT
    assert hear(LibriSpeech(path))["19-7-0000"].speaker == "19"
    assert "one of: test-clean" in refusal(LibriSpeech(path, "dev-clean"))


def test_audio_with_no_transcript_is_reported():
    write_audio("disk/LibriSpeech/test-clean/19/8/19-8-0000.flac")
    assert "19-8-0000.flac: no .trans.txt" in refusal(LibriSpeech("disk"))


def test_a_split_is_downloaded_once(server, empty_cache):
    assert summary(server.reader) == summary(server.reader) == SPLIT
    assert server.starts == [0]
    assert not list(empty_cache.rglob("*.tar.gz"))


@pytest.mark.parametrize(("resumes", "starts"), [(True, [0, 100, 300]), (False, [0, 100, 200])])
def test_a_broken_connection_is_taken_up_again(server, resumes, starts):
    server.breaks, server.resumes = [100, 200], resumes
    assert summary(server.reader) == SPLIT
    assert server.starts == starts


def test_a_later_run_goes_on_from_where_a_failed_one_stopped(server):
    server.breaks = [1000, 0, 0, 0]
    assert "Run the command again" in refusal(server.reader)
    assert summary(server.reader) == SPLIT
    assert server.starts == [0, 1000, 1000, 1000, 1000]


def test_an_interruption_while_unpacking_costs_no_second_download(server, monkeypatch):
    def interrupted(archive, folder, **options):
        (folder / "LibriSpeech" / "test-clean").mkdir(parents=True)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "unpack_archive", interrupted)
        hear(server.reader)
    assert summary(server.reader) == SPLIT
    assert server.starts == [0, len(server.content)]


def test_a_download_with_no_list_of_files_is_kept_and_the_advice_holds(server, empty_cache):
    hear(server.reader)
    (listing,) = empty_cache.glob("corpora/*/key.json")
    listing.write_text('["librispeech"]')
    assert f"{listing.parent} has no list of its files" in refusal(server.reader)
    shutil.move(listing.parent, "kept")
    assert summary(LibriSpeech("kept")) == SPLIT
    assert server.starts == [0]
    assert summary(server.reader) == SPLIT
    assert server.starts == [0, 0]


def test_a_wrong_checksum_is_refused_and_not_kept(server):
    good, server.content = server.content, server.content[::-1]
    assert "checksum" in refusal(server.reader)
    server.content = good
    assert summary(server.reader) == SPLIT
    assert server.starts == [0, 0]


def test_a_wrong_split_or_address_is_named(server):
    assert "Did you mean test-clean?" in refusal(LibriSpeech(None, "test_clean", server.url))
    assert "Not Found" in refusal(LibriSpeech(None, "dev-clean", server.url))
    assert "Cannot download mirror/" in refusal(LibriSpeech(url="mirror"))
