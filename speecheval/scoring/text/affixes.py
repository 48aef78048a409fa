"""Recognise a listed word, such as a keyword, when a particle, prefix or case ending is attached.

No English affixes are recognised, so `ann` is never found in `annual` or in `ann's`.
"""
# The affixes of other scripts look like Latin letters to the linter.
# ruff: noqa: RUF001

from collections.abc import Iterable
from typing import NamedTuple

import regex


def _any_of(affixes: str) -> str:
    return f"(?:{'|'.join(affixes.split())})"


_KOREAN_PARTICLE = _any_of(
    "이 가 은 는 을 를 의 에 에서 에게 에게서 께 께서 한테 한테서 로 으로 로서 으로서 로써 으로써 "
    "와 과 랑 이랑 하고 도 만 뿐 부터 까지 보다 처럼 같이 만큼 마다 조차 마저 밖에 대로 "
    "나 든 든지 야 아 요 엔 에선 론 으론 다 란 라 라고 라는 라도 라면 라서 며 죠 들 님 씨 쪽 측"
)
# The copula and the verbs that attach to a noun take more endings than can be listed.
_KOREAN_VERB = (
    r"(?:이[다라란며고나든야에었요죠지기]|입니|인[데가지]|였|예요|[하했합해되됐됩돼])\p{Hangul}*"
)
_TURKISH_SUFFIX = (
    r"(?:l[ae]r)?(?:s?[ıiuü])?"
    r"(?:[ny]?[aeıiuü]|n?[ıiuü]n|n?[dt][ae](?:n|ki)?|y?l[ae]|l[ıiuü]|[dt][ıiuü]r|y?[dt][ıiuü])?"
)
# These suffixes always apply. Each is in a non-Latin script or follows an apostrophe.
_SUFFIXES = (
    rf"{_KOREAN_PARTICLE}{{0,3}}(?:{_KOREAN_VERB}|[인일한할된될])?",
    rf"'(?!(?:n|t|d|s)$){_TURKISH_SUFFIX}(?<!')",
    # Arabic pronouns and Persian endings. `basic` writes Persian yeh and kaf as Arabic letters.
    _any_of("ه ها هم هما هن ك كم نا ي ی") + r"|\u200c\p{Arabic}+",
    # Marathi and Nepali, Bengali, and Gujarati.
    "ा?"
    + _any_of(
        "त ला ना ने नी स चा ची चे च्या हून तून तील मध्ये मधील मधून वर कडे कडून साठी पासून पर्यंत "
        "मा को का की ले लाई बाट सँग देखि सम्म हरू"
    ),
    _any_of("র ের এর কে তে ে য় য়ে য়ের রা েরা দের টি টা গুলো") + "[ইও]?",
    _any_of("માં માંથી થી ને નો ની નું ના ે"),
    # These languages chain their suffixes freely, so any ending counts.
    r"[\p{Tamil}\p{Telugu}\p{Kannada}\p{Malayalam}\p{Sinhala}\u200c\u200d]+",
    # Russian and Ukrainian, then Kazakh, Kyrgyz and Mongolian.
    _any_of("а я у ю е и ы і ї ом ем ём ой ей ою ею ам ям ах ях ами ями ові еві"),
    r"[дтн][аеоө]н?|[ғгқк][аеоө]|[ндт][ыіиуү]ң?|[мбп]ен|ын|ийн|ыг|ийг|аас|ээс|оос|өөс",
    # Georgian, Armenian and Amharic.
    _any_of("ს მა მ ის ით ად ში ზე თან დან იდან ისთვის"),
    _any_of("ը ն ի ին ում ից ով"),
    _any_of("ን ም ና ው"),
)
_PREFIXES = (
    "[وف]?(?:[بك]?ال|لل|[بلك])?",  # Arabic
    "ו?(?:כש|ש)?(?:[בכל]|מ?ה?)",  # Hebrew
    _any_of("የ በ ለ ከ እንደ ስለ ወደ"),  # Amharic
    r"(?:[cdjlmnst]|\w*qu|un|(?:a|da|de|ne|su|que)ll)'",  # French, Italian and Catalan
)
# These suffixes apply only if the language is set, since they would also match English words.
LANGUAGE_SUFFIXES = {
    "tr": _TURKISH_SUFFIX,
    "az": _TURKISH_SUFFIX.replace("[ae", "[aeə"),
    "fi": r"i?(?:n|t|[aä]|[tn][aä]|(?:ss|st|ll|lt)[aä]|lle|ksi|[aeiouyäö]n|h[aeiouyäö]n)(?:kin)?",
    "et": r"[aeiu]?(?:s|st|sse|l|lt|le|ks|ni|na|ta|ga|t|d)?",
    "hu": r"[aeoö]?[tnk]|b[ae]n?|[brt][óő]l|r[ae]|n[ae]k|n[áé]l|h[oeö]z|\w[ae]l|ig|ért|ként|i",
}
_PREFIX = regex.compile("|".join(_PREFIXES))
# A word loses or changes its last letter before a suffix: Москва and Москве, மதுரம் and மதுரத்தில்.
_LOST_ENDING = regex.compile(r"(?:[аяйь]|ம்|[\u0bcd\u0c4d\u0ccd\u0d4d\u0d02]|ი)$")
_CHILLU_LETTERS = str.maketrans("ൺൻർൽൾ", "ണനരലള")
_ARABIC_ARTICLE = "ال"
_HANGUL = regex.compile(r"\p{Hangul}")
_LONGEST_PREFIX = 8
_LONGEST_SUFFIX = 16


class AffixedWord(NamedTuple):
    """A word split into a prefix, a listed `word` such as a keyword, and a suffix.

    `stem` is `word` as it is spelled between the affixes. For example, an Arabic word's final ة
    becomes ت before a suffix.
    """

    prefix: str
    word: str
    suffix: str
    stem: str

    def with_word(self, other: str) -> str:
        """Return the word `other` with this word's prefix and suffix attached."""
        has_merged_article = self.prefix.endswith("لل") and self.word.startswith(_ARABIC_ARTICLE)
        if has_merged_article and self.stem != self.word:
            other = other.removeprefix(_ARABIC_ARTICLE)
        if self.suffix and not self.word.endswith(self.stem):
            other = _stem_before_suffix(other)
        return f"{self.prefix}{other}{self.suffix}"


class AffixSplitter:
    """Splits a word into a prefix, one of the `known` words, and a suffix."""

    def __init__(self, known: Iterable[str], language: str | None = None) -> None:
        self._known = set(known)
        self._has_latin_suffixes = language in LANGUAGE_SUFFIXES
        suffixes = [*_SUFFIXES, LANGUAGE_SUFFIXES.get(language or "", "")]
        self._suffix = regex.compile("|".join(suffixes))
        self._by_stem = {_stem_before_suffix(word): word for word in sorted(self._known)}
        self._found: dict[str, AffixedWord] = {}

    def split(self, word: str) -> AffixedWord:
        """Split `word` into a prefix, the longest possible known word, and a suffix.

        If there is no such split, return `word` whole, with an empty prefix and suffix.
        """
        if word not in self._found:
            whole = AffixedWord(prefix="", word=word, suffix="", stem=word)
            self._found[word] = self._search(word) or whole
        return self._found[word]

    def _search(self, word: str) -> AffixedWord | None:
        is_plain_latin = word.isascii() and "'" not in word
        if word in self._known or (is_plain_latin and not self._has_latin_suffixes):
            return None
        starts = range(min(_LONGEST_PREFIX, len(word)) + 1)
        ends = range(max(0, len(word) - _LONGEST_SUFFIX), len(word) + 1)
        splits = [
            AffixedWord(prefix=word[:start], word=known, suffix=word[end:], stem=word[start:end])
            for start in starts
            if _PREFIX.fullmatch(word[:start])
            for end in ends
            if (known := self._known_word(word[:start], word[start:end], word[end:]))
        ]
        return max(splits, key=lambda each: len(each.stem), default=None)

    def _known_word(self, prefix: str, stem: str, suffix: str) -> str | None:
        # Shorter words would be found by chance. A Korean character is a whole syllable.
        shortest = 2 if _HANGUL.match(suffix) or "'" in prefix + suffix else 3
        if len(stem) < shortest:
            return None
        known = stem if stem in self._known else None
        if not known and suffix:
            known = self._by_stem.get(stem)
        if not known and prefix.endswith("لل") and _ARABIC_ARTICLE + stem in self._known:
            known = _ARABIC_ARTICLE + stem
        return known if known and self._suffix.fullmatch(suffix) else None


def _stem_before_suffix(word: str) -> str:
    if word.endswith("ة"):
        return word[:-1] + "ت"
    return _LOST_ENDING.sub("", word[:-1] + word[-1:].translate(_CHILLU_LETTERS))
