"""The page's explorer, in a browser."""

import base64
import io
from pathlib import Path

import pytest
import soundfile

import speecheval
from speecheval import Utterance
from speecheval.report.clips import encode_clips
from tests.support.corpora import pitch, write_audio
from tests.support.runs import HOSTILE, save_cell

MARKUP = "</script><img/src=x/onerror=window.ran=1>"
REFERENCES = ["the red fox", MARKUP, "open the gate now", "{ ok / all right } (uh) any one", None]
HYPOTHESES = {
    "old": ["the red fox", MARKUP, "open gate now", "ok anyone", "unchecked"],
    "new": ["the big red box", "<b>x</b>", "open the gate now", "all right any won", MARKUP],
}

pytestmark = pytest.mark.usefixtures("no_plots")


def evaluate(label):
    audio = write_audio("call.wav", [300, 900], seconds=5, rate=8000)
    data = [
        Utterance(
            f"u{n}",
            audio,
            text,
            0.0,
            (n + 1) / 2,
            n % 2,
            f"s{n % 2}",
            sclite=True,
            meta={"accent": HOSTILE[0] if n == 2 else "plain", MARKUP: n},
        )
        for n, text in enumerate(REFERENCES)
    ]

    def model(waveforms):
        return [HYPOTHESES[label][len(each) // 8000 - 1] for each in waveforms]

    words = [f"label={label}", "normalizer=none", "normalizer.merge_compounds=true"]
    return speecheval.evaluate(words, model=model, data=data)


def test_a_clip_is_its_utterances_stretch_and_channel(caplog):
    run = evaluate("old")._run
    for name, hertz, seconds in (("u0", 300, 0.5), ("u3", 900, 2)):
        samples, rate = soundfile.read(
            io.BytesIO(base64.b64decode(encode_clips(run, [name])[name]))
        )
        assert (pitch(samples, rate), len(samples) / rate) == (
            hertz,
            pytest.approx(seconds, abs=0.1),
        )
    Path("call.wav").unlink()
    assert encode_clips(run, ["u0"]) == {}
    assert "call.wav does not exist" in caplog.text


def is_clipped(browser):
    return browser.execute_script(
        "return [document.documentElement, ...document.querySelectorAll('.wide, .utterance')]"
        ".some(each => each.scrollWidth > each.clientWidth)"
    )


@pytest.mark.slow
def test_search_filters_sorting_audio_and_markup(cli, browser):
    from selenium.webdriver.support.ui import Select, WebDriverWait

    old, new = map(evaluate, HYPOTHESES)
    assert cli("report", "audio=2", "by=accent").status == 0
    browser.get(Path("outputs/report/index.html").absolute().as_uri())

    def texts(selector):
        return [each.text for each in browser.find_elements("css selector", selector)]

    def ids():
        return [text.split()[0] for text in texts(".utterance .id")]

    def choose(selector, text):
        Select(browser.find_element("css selector", selector)).select_by_visible_text(text)

    assert texts("#count") == [f"5 of 5 utterances; A: WER {old.wer:.2%}; B: WER {new.wer:.2%}"]
    assert ids() == ["u0", "u1", "u2", "u3", "u4"]
    first = [text.split("\n") for text in texts(".utterance:first-child .units > div")]
    assert first == [["the"] * 3, ["big"], ["red"] * 3, ["fox", "fox", "box"]]
    assert texts(".utterance .S") == ["box", "<b>x</b>", "won"]
    assert MARKUP in texts(".utterance bdi")
    assert len(texts("#explorer audio")) == 2
    browser.execute_script("(window.clip = document.querySelector('#explorer audio')).play()")
    WebDriverWait(browser, 20).until(
        lambda _: browser.execute_script("return clip.currentTime > 0")
    )
    choose("#order", "B better than A")
    assert ids()[0] == "u2"
    choose("#kind", "insertions")
    assert ids() == ["u0"]
    choose("#kind", "all utterances")
    choose("[data-column=accent]", HOSTILE[0])
    assert ids() == ["u2"]
    choose("[data-column=accent]", "all")
    choose("[data-column=speaker]", "s1")
    assert sorted(ids()) == ["u1", "u3"]
    browser.find_element("id", "search").send_keys("Any WON")
    assert ids() == ["u3"]
    choose("#second", "none")
    assert ids() == []
    assert not browser.find_elements("css selector", "img, b")
    assert browser.execute_script("return window.ran") is None
    assert not is_clipped(browser)
    assert browser.get_log("browser") == []


@pytest.mark.slow
def test_nothing_is_clipped_with_many_sets_and_long_names(cli, browser):
    for number, model in enumerate(["a", "very_long_name_" * 8]):
        for name in range(12):
            more = {"batch_size": 1 + number, "threads": 1 + number, "cased_wer": 0.1}
            save_cell(model, f"GigaSpeech {name}", 3 * number, size=9, **more)
    cli("report")
    browser.get(Path("outputs/report/index.html").absolute().as_uri())
    assert browser.execute_script("return innerWidth") == 1280
    assert not is_clipped(browser)
