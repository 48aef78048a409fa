"""What `basic` drops, and what it must keep because it is part of the transcript."""

import pytest
import regex

from speecheval.scoring.text.basic import basic, cased
from tests.support.scoring import score_pair


def test_every_emoji_is_dropped_in_spaced_and_unspaced_text():
    pictograph = regex.compile(r"\p{Extended_Pictographic}")
    emoji = [chr(code) for code in range(0x1FB00) if pictograph.match(chr(code))]
    emoji += ["👍🏽", "👨‍👩‍👧", "🇯🇵", "❤️", "🏴\U000e0067\U000e0062\U000e007f", "♪", "♫♫"]
    assert len(emoji) > 1000
    for each in emoji:
        assert basic(f"{each}we{each}won {each}") == "we won", ascii(each)
        assert basic(f"{each}我们{each}赢了。{each}") == "我们赢了", ascii(each)
    assert cased("We won 🎉") == "We won"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("-5", "5"),
        ("(−5)", "5"),
        ("-$5", "$5"),
        ("$-5", "$5"),
        ("-.5", ".5"),
        (".5", "5"),
        ("1/2", "1-2"),
        ("1/2", "1 2"),
        ("10–20", "10 20"),
        ("3*4", "3 4"),
        ("1e-5", "1e 5"),
        ("5‰", "5"),
        ("٣٫٥", "٣ ٥"),
        ("٥٪", "٥"),
        ("气温是－5度", "气温是5度"),
        ("๑/๒", "๑๒"),
        ("3〜5個", "3 5個"),
    ],
)
def test_a_sign_that_changes_a_number_is_kept(first, second):
    assert basic(f"it is {first} now") != basic(f"it is {second} now")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("−5 and –5", "-5 and -5"),
        ("1½ or ½ or 1⁄2", "1 1/2 or 1/2 or 1/2"),
        ("10–20", "10-20"),
        ("COVID-19, a 5-year-old", "covid 19 a 5 year old"),
        ("wait--5 more - 6 now—7 then", "wait 5 more 6 now 7 then"),
        ("and/or 5. 6, well...7", "and or 5 6 well 7"),
        ("好的～谢谢~", "好的谢谢"),
    ],
)
def test_other_marks_beside_a_number_make_no_difference(first, second):
    assert basic(first) == basic(second)


@pytest.mark.parametrize("bar", ["|", " |", "||", "｜", "¦", "৷"])
@pytest.mark.parametrize("sentence", ["आज बारिश है", "আমি যাব", "ਮੈਂ ਆਇਆ", "यह है problem", "कीमत 100"])
def test_a_bar_typed_for_a_danda_is_punctuation(sentence, bar):
    found = score_pair(f"{sentence}। {sentence}।", f"{sentence}{bar} " * 2)
    assert (found.wer, found.punctuation_error_rate) == (0, 0)


def test_a_bar_in_other_scripts_stays_a_token():
    assert basic("H I | Y O U |") == "h i | y o u |"


@pytest.mark.parametrize(
    "tag",
    [
        *["[noise]", "<unk>", "<SPOKEN_NOISE>", "[vocalized-noise]", "<COMMA>", "</s>", "<i>"],
        *["<räuspern>", "[BLANK_AUDIO]"],
        *["[door slams]", "[speaking in a foreign language]", "[inaudible 00:01:02]", "[ __ ]"],
        *["[SPEAKER_00]", "[Speaker 1]", "<|zh|><|NEUTRAL|>", "<|0.00|>", "[00:12]", "<sp>"],
        *["[噪音]", "<噪声>", "[拍手]", "[음악]", "[музыка]", "<шум>", "[Música]", "[เสียงเพลง]"],
    ],
)
def test_a_tag_is_dropped(tag):
    assert basic(f"yes {tag} no") == "yes no"
    assert basic(f"हाँ {tag} नहीं") == "हाँ नहीं"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("O K <space> G O", "o k ␣ g o"),
        ("O K <SPACE> G O [space] A <sp> B", "o k ␣ g o ␣ a ␣ b"),
        ("I T ' S <space> O K .", "i t ' s ␣ o k"),
        ("['open the gate']", "open the gate"),
        ("['OPEN']", "open"),
        ("[open the gate]", "open the gate"),
        ("[I like this music]", "i like this music"),
        ("[ˈhɛloʊ] [a] [5]", "ˈhɛloʊ a 5"),
        ("[T]he word[s]", "the words"),
        ("[laughter-yes] th[e]- end", "yes th end"),
        ("[今天天气很好]", "今天天气很好"),
        ("我读<红楼梦>了", "我读红楼梦了"),
        ("영화 <기생충>", "영화 기생충"),
        ("1<2,3>2 <0xE4>", "1<2,3>2 <0xe4>"),
    ],
)
def test_the_transcript_is_never_taken_for_a_tag(text, wanted):
    assert basic(text) == wanted


def test_a_missing_space_token_is_an_error():
    found = score_pair("O K <space> G O", "O K G O")
    assert (found.deletions, found.ref_words) == (1, 5)


def test_a_dropped_word_that_is_no_known_annotation_is_named(caplog):
    score_pair("[noise] open [the] gate", "open the gate")
    assert "such as [the]. If these words were spoken" in caplog.text
