"""Distinguish tags, such as [noise] or <unk>, from spoken words in brackets."""

from collections import Counter
from collections.abc import Iterable

import regex

from speecheval.console import log
from speecheval.scoring.text.writing_systems import VISIBLE_SPACE, count_unspaced

_BRACKETED = regex.compile(r"\[[^\[\]]*\]|<[^\s<>]+>")
_UNKNOWN_IN_WORD = regex.compile(r"(?<=[\p{L}\p{M}])(?:<unk>|\[unk\])+(?=\p{L})", regex.I)
# Switchboard writes th[e]- and -[a]bout, with the unspoken part of a broken word in brackets.
_UNSPOKEN_PART = regex.compile(r"(?<=\w)\[[\w']+\](?=-(?!\w))|(?<=(?<!\w)-)\[[\w']+\](?=\w)")
# Switchboard also writes [laughter-yes] for a word that is said while laughing.
_LAUGHED_WORD = regex.compile(r"\[laughter-([\w']+)\]", regex.I)
# The word boundary in spelled-out text. <sp> counts only between letters; elsewhere it is a pause.
_SPACE_TOKEN = regex.compile(
    r"[<\[](?:space|spc)[>\]]|(?<=(?<!\S)\S )<sp>(?= \S(?!\S))", regex.IGNORECASE
)
_TIMES = regex.compile(r"\d+:\d\d[\d:.,\s>-]*|[\d.]+s? *-+> *[\d.]+s?")
_MARKUP = regex.compile(r"\|.*\||/?[bipsu]|[/#!*+_]*\p{Latin}[\p{Latin}!-~]+", regex.I)
_ONE_WORD = regex.compile(r"\W*\p{L}[\w'/:=.*+-]+")
_PHONETIC = regex.compile(r"[\u0250-\u02ba\u02bd-\u02ff]")
_SPEECH = regex.compile(
    r"""^\s*["'\u2018\u201c]|[?!\uff1f\uff01\u3002]|\b(?:i|you|we)\b""", regex.I
)
_ABBREVIATED_TAGS = ("[pad]", "[sil]", "[spk]", "[spn]", "[nsn]", "[lipsmack]")
_MAX_WORDS_IN_TAG = 6
# The beginnings of words that describe a sound, a speaker or a gap in the transcript.
_ANNOTATION_WORDS = """
    applau audien background bark beep bell blank breath buzz chatter cheer chirp chuckl clap clear
    click cough cross.?talk crowd crying door.(?:open|clos) exhal foreign footstep gasp giggl groan
    grunt hesitat honk inaudib incomprehens indiscern indistinct inhal interrupt knock laugh mumbl
    murmur music no.(?:audio|speech) nois non.?speech overlap paus redact ring rustl scream shout
    sigh silen sing(?:s|ing) siren slam smack sneez sniff snor sob sound speak static throat typing
    unclear unintellig unk whisper whistl yawn
    aplaus bruit gel\u00e4cht ger\u00e4usch lach m\u00fasic musi[kq] rire ris[ao] ruido ru\u00eddo
    unverst\u00e4nd
    аплодис музык неразборч смех шум
    تصفيق ضحك موسيق ضوضاء
    संगीत हंसी शोर
    음악 웃음 박수 소음 잡음
"""
_ANNOTATION = regex.compile(
    rf"(?<!\p{{L}})(?:{'|'.join(_ANNOTATION_WORDS.split())})"
    "|[音声聲笑噪咳]|拍手|鼓掌|呼吸|不清|不明|沉默|เสียง|เพลง|ดนตรี|หัวเราะ|ปรบมือ",
    regex.I,
)


def replace_tags(text: str, replacement: str) -> str:
    """Replace each tag with `replacement`, and keep any other text in brackets."""
    if "[" not in text and "<" not in text:
        return text

    def replace(found: regex.Match[str]) -> str:
        bracketed, content = found[0], found[0][1:-1]
        if _is_tag(bracketed):
            return replacement
        if content.isalpha() and len(content) == 1:  # As in [T]he and word[s].
            return content
        if bracketed.startswith("<") and content[0].isalpha() and not content.isascii():
            return f"{replacement}{content}{replacement}"  # Angle brackets around a title.
        return bracketed

    return _BRACKETED.sub(replace, _resolve_conventions(text))


def warn_of_unknown_tags(texts: Iterable[str], normalizer_label: str) -> None:
    """Warn of bracketed words, such as [john], that are dropped as tags but may have been spoken.

    Known annotations, such as [noise], cause no warning.
    """
    unknown = Counter(
        bracketed
        for text in texts
        if "[" in text
        for bracketed in _BRACKETED.findall(_resolve_conventions(text))
        if bracketed.startswith("[")
        and bracketed[1:-1].isalpha()
        and bracketed.lower() not in _ABBREVIATED_TAGS
        and _is_tag(bracketed)
        and not _ANNOTATION.search(bracketed)
    )
    if unknown:
        log.warning(
            "%s drops a single word in square brackets as a tag, such as %s. If these words were "
            "spoken, remove their brackets.",
            normalizer_label,
            ", ".join(tag for tag, _ in unknown.most_common(5)),
        )


def _resolve_conventions(text: str) -> str:
    """Rewrite the brackets that are transcription conventions, so they are not taken for tags.

    `na[unk]ve` becomes `nave`, `th[e]-` becomes `th-`, `[laughter-yes]` becomes `yes`, and
    `<space>` becomes a visible space symbol.
    """
    text = _UNSPOKEN_PART.sub("", _UNKNOWN_IN_WORD.sub("", text))
    return _SPACE_TOKEN.sub(f" {VISIBLE_SPACE} ", _LAUGHED_WORD.sub(r" \1 ", text))


def _is_tag(bracketed: str) -> bool:
    content = bracketed[1:-1].strip()
    if not any(map(str.isalnum, content)) or _TIMES.fullmatch(content):
        return True
    if bracketed.startswith("<"):
        return bool(_MARKUP.fullmatch(content)) or _is_annotation(content)
    if _ONE_WORD.fullmatch(content) and not count_unspaced(content):
        return not (_PHONETIC.search(content) or _SPEECH.match(content))
    return _is_annotation(content)


def _is_annotation(content: str) -> bool:
    """Tell whether the text inside brackets is a short note on the audio, such as "door slams"."""
    # Thai spells a word with about three times as many characters as Chinese.
    unspaced = count_unspaced(content) // (3 if regex.search(r"\p{Thai}", content) else 1)
    is_short = max(len(content.split()), unspaced) <= _MAX_WORDS_IN_TAG
    return is_short and bool(_ANNOTATION.search(content)) and not _SPEECH.search(content)
