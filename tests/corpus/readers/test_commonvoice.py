from speecheval.corpus.readers.commonvoice import CommonVoice
from tests.support.corpora import hear, refusal, write_audio, write_text

HEADER = "client_id\tpath\tsentence_id\tsentence\tup_votes\tsegment"


def split(name, *sentences):
    rows = [f"s{i}\t{name}{i}.mp3\t9f\t{text}\t2\t" for i, text in enumerate(sentences)]
    for index in range(len(sentences)):
        write_audio(f"en/clips/{name}{index}.mp3", seconds=0.3)
    write_text(f"en/{name}.tsv", HEADER, *rows)


def test_quotation_marks_swallow_no_rows():
    sentences = ['"Wait here', "between", 'go on" then', '"Yes"', "None"]
    split("validated", *sentences)
    reader = CommonVoice("en")
    found = hear(reader)
    assert [each.text for each in found.values()] == sentences
    assert (found["validated1"].speaker, reader.split) == ("s1", "validated")


def test_the_split_is_test_unless_another_is_named():
    split("dev", "one")
    split("train", "two")
    assert "one of: dev, train" in refusal(CommonVoice("en"))
    split("test", "three")
    assert list(hear(CommonVoice("en"))) == ["test0"]
    assert list(hear(CommonVoice("en", "dev"))) == list(hear(CommonVoice("en/dev.tsv"))) == ["dev0"]
    assert "data.split=test" in refusal(CommonVoice("en/dev.tsv", "test"))
    assert "one language's folder" in refusal(CommonVoice("."))


def test_early_releases_leave_the_suffix_out():
    write_audio("en/clips/a.mp3")
    write_text("en/test.tsv", "path\tsentence", "a\tyes")
    assert hear(CommonVoice("en"))["a"].pitch == 440


def test_a_table_whose_every_cell_is_quoted():
    write_audio("en/clips/a.mp3")
    write_text("en/test.tsv", '"client_id"\t"path"\t"sentence"', '"s"\t"a.mp3"\t"say ""yes"""')
    assert hear(CommonVoice("en"))["a"].text == 'say "yes"'


def test_spontaneous_speech_gives_the_answer_and_not_the_prompt():
    rows = [("a", "yes", "test"), ("b", "no", "train"), ("c", "", "test")]
    lines = [f"s\t1\t{name}.mp3\t1000\tWhy?\t{text}\t{split}" for name, text, split in rows]
    header = "client_id\taudio_id\taudio_file\tduration_ms\tprompt\ttranscription\tsplit"
    write_text("sps/ss-corpus-en.tsv", header, *lines)
    for name in "abc":
        write_audio(f"sps/audios/{name}.mp3")
    assert {k: v.text for k, v in hear(CommonVoice("sps")).items()} == {"a": "yes", "c": None}
    assert "one of: test, train" in refusal(CommonVoice("sps", "dev"))


def test_one_of_several_spontaneous_tables_must_be_named():
    for language in ("de", "en"):
        write_text(f"set/ss-corpus-{language}.tsv", "audio_file\ttranscription", "a.mp3\tyes")
    assert "several tables" in refusal(CommonVoice("set"))
