"""One text in two encodings: sequences that look and read the same, and that NFC keeps apart."""

import unicodedata

import regex

# Other shapes of the same letters: digraphs and ligatures, Lao's two, Kangxi radicals, Arabic
# presentation forms, and full and half widths.
_SHAPES = regex.compile(
    "[\u0132\u0133\u013f\u0140\u01c4-\u01cc\u01f1-\u01f3\u0edc\u0edd\u2f00-\u2fd5"
    "\ufb00-\ufdff\ufe70-\ufefc\uff00-\uffef]+"
)
_CHILLUS = zip(
    "\u0d23\u0d28\u0d30\u0d32\u0d33\u0d15", "\u0d7a\u0d7b\u0d7c\u0d7d\u0d7e\u0d7f", strict=True
)
_SEQUENCES = {
    # Thai and Lao: sara am in two parts, on either side of a tone mark, and sara ae as two sara e.
    **{f"\u0e4d{tone}\u0e32": f"{tone}\u0e33" for tone in ("", *"\u0e48\u0e49\u0e4a\u0e4b")},
    **{f"\u0ecd{tone}\u0eb2": f"{tone}\u0eb3" for tone in ("", *"\u0ec8\u0ec9\u0eca\u0ecb")},
    "\u0e40\u0e40": "\u0e41", "\u0ec0\u0ec0": "\u0ec1",
    # Khmer's two deprecated vowels.
    "\u17a3": "\u17a2", "\u17a4": "\u17a2\u17b6",
    # Malayalam's chillus, Bengali's khanda ta and Marathi's eyelash ra, from before they had codes.
    **{f"{letter}\u0d4d\u200d": chillu for letter, chillu in _CHILLUS},
    "\u09a4\u09cd\u200d": "\u09ce", "\u0930\u094d\u200d": "\u0931\u094d",
    # Indic vowel letters typed as another letter with a sign, and Tamil's two shri.
    "\u0905\u093e": "\u0906", "\u0905\u094b": "\u0913", "\u0905\u094c": "\u0914",
    "\u0905\u0949": "\u0911", "\u090f\u0947": "\u0910", "\u093e\u0947": "\u094b",
    "\u093e\u0948": "\u094c", "\u0985\u09be": "\u0986", "\u0a05\u0a3e": "\u0a06",
    "\u0a85\u0abe": "\u0a86", "\u0b05\u0b3e": "\u0b06",
    "\u0bb8\u0bcd\u0bb0\u0bc0": "\u0bb6\u0bcd\u0bb0\u0bc0",
    "\u0905\u0945": "\u0972", "\u0a72\u0a3f": "\u0a07", "\u0a72\u0a40": "\u0a08",
    "\u0a73\u0a41": "\u0a09", "\u0a73\u0a42": "\u0a0a", "\u0a72\u0a47": "\u0a0f",
    "\u0a05\u0a48": "\u0a10", "\u0a73\u0a4b": "\u0a13", "\u0a05\u0a4c": "\u0a14",
    "\u0a85\u0ac7": "\u0a8f", "\u0a85\u0ac8": "\u0a90", "\u0a85\u0acb": "\u0a93",
    "\u0a85\u0acc": "\u0a94", "\u0d85\u0dcf": "\u0d86", "\u0d85\u0dd0": "\u0d87",
    "\u0d85\u0dd1": "\u0d88", "\u0d07\u0d57": "\u0d08", "\u0d09\u0d57": "\u0d0a",
    "\u0d12\u0d3e": "\u0d13", "\u0d0e\u0d46": "\u0d10", "\u0d12\u0d57": "\u0d14",
    # Malayalam's nta.
    "\u0d7b\u0d4d\u0d31": "\u0d28\u0d4d\u0d31",
    # Japanese voicing marks that stand after their kana.
    "\u309b": "\u3099", "\u309c": "\u309a",
    # Yiddish ligatures.
    "\u05f0": "\u05d5\u05d5", "\u05f1": "\u05d5\u05d9", "\u05f2": "\u05d9\u05d9",
    # Romanian's comma below, long typed as a cedilla.
    "\u0219": "\u015f", "\u021b": "\u0163",
    # Persian's heh with hamza, and its digits.
    "\u06c0": "\u0647\u0654", **{chr(0x6F0 + n): chr(0x660 + n) for n in range(10)},
}  # fmt: skip
_SEQUENCE = regex.compile("|".join(sorted(_SEQUENCES, key=len, reverse=True)))
# Persian and Urdu are often typed with Arabic's yeh and kaf. Pashto and Sindhi tell them apart.
_PERSIAN = str.maketrans("\u06cc\u06a9", "\u064a\u0643")
KEEP_YEH_AND_KAF = ("ps", "sd")
# Vietnamese puts the tone of oa, oe and uy on either vowel.
_TONE = regex.compile(r"(?<!q)(o(?=[ae])|u(?=y))([aey])([\u0300\u0301\u0303\u0309\u0323])(?![\w])")
# A Thai tone mark belongs after a vowel above its letter, and before sara am.
_THAI_ORDER = regex.compile("([\u0e48-\u0e4b])([\u0e31\u0e34-\u0e37])|(\u0e33)([\u0e48-\u0e4b])")
_LOOSE_JOINER = regex.compile(r"(?<![\p{L}\p{M}])[\u200c\u200d]+|[\u200c\u200d]+(?![\p{L}\p{M}])")


def plain_shapes(text: str) -> str:
    return _SHAPES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)


def one_spelling(text: str, language: str | None) -> str:
    """Take text in lower case and NFD, and return it in NFC."""
    text = unicodedata.normalize("NFC", _TONE.sub(r"\1\3\2", text))
    text = _LOOSE_JOINER.sub("", _SEQUENCE.sub(lambda found: _SEQUENCES[found[0]], text))
    text = _THAI_ORDER.sub(lambda found: found[0][::-1], text)
    return unicodedata.normalize(
        "NFC", text if language in KEEP_YEH_AND_KAF else text.translate(_PERSIAN)
    )
