"""Unify character sequences that look and read the same, but that Unicode's NFC keeps distinct."""

import unicodedata

import regex

# Variant shapes of letters: Latin digraphs, Latin and Lao ligatures, Kangxi radicals, Arabic
# presentation forms, and full-width and half-width forms.
_SHAPES = regex.compile(
    "[\u0132\u0133\u013f\u0140\u01c4-\u01cc\u01f1-\u01f3\u0edc\u0edd\u2f00-\u2fd5"
    "\ufb00-\ufdff\ufe70-\ufefc\uff00-\uffef]+"
)
# Each entry is `variant=standard`.
_VARIANTS = (
    # Thai and Lao sara ae typed as two sara e, and Khmer's two deprecated vowels.
    "\u0e40\u0e40=\u0e41 \u0ec0\u0ec0=\u0ec1 \u17a3=\u17a2 \u17a4=\u17a2\u17b6 "
    # Old encodings of Malayalam's chillus, Bengali's khanda ta and Marathi's eyelash ra.
    "\u0d23\u0d4d\u200d=\u0d7a \u0d28\u0d4d\u200d=\u0d7b \u0d30\u0d4d\u200d=\u0d7c "
    "\u0d32\u0d4d\u200d=\u0d7d \u0d33\u0d4d\u200d=\u0d7e \u0d15\u0d4d\u200d=\u0d7f "
    "\u09a4\u09cd\u200d=\u09ce \u0930\u094d\u200d=\u0931\u094d "
    # Tamil's shri and Malayalam's nta.
    "\u0bb8\u0bcd\u0bb0\u0bc0=\u0bb6\u0bcd\u0bb0\u0bc0 \u0d7b\u0d4d\u0d31=\u0d28\u0d4d\u0d31 "
    # Indic vowels typed in two parts.
    "\u0905\u093e=\u0906 \u0905\u0945=\u0972 \u0905\u0949=\u0911 \u0905\u094b=\u0913 "
    "\u0905\u094c=\u0914 \u090f\u0947=\u0910 \u093e\u0947=\u094b \u093e\u0948=\u094c "
    "\u0985\u09be=\u0986 \u0a05\u0a3e=\u0a06 \u0a05\u0a48=\u0a10 \u0a05\u0a4c=\u0a14 "
    "\u0a72\u0a3f=\u0a07 \u0a72\u0a40=\u0a08 \u0a72\u0a47=\u0a0f \u0a73\u0a41=\u0a09 "
    "\u0a73\u0a42=\u0a0a \u0a73\u0a4b=\u0a13 \u0a85\u0abe=\u0a86 \u0a85\u0ac7=\u0a8f "
    "\u0a85\u0ac8=\u0a90 \u0a85\u0acb=\u0a93 \u0a85\u0acc=\u0a94 \u0b05\u0b3e=\u0b06 "
    "\u0d07\u0d57=\u0d08 \u0d09\u0d57=\u0d0a \u0d0e\u0d46=\u0d10 \u0d12\u0d3e=\u0d13 "
    "\u0d12\u0d57=\u0d14 \u0d85\u0dcf=\u0d86 \u0d85\u0dd0=\u0d87 \u0d85\u0dd1=\u0d88 "
    # Japanese voicing marks typed as separate characters, and Yiddish ligatures.
    "\u309b=\u3099 \u309c=\u309a \u05f0=\u05d5\u05d5 \u05f1=\u05d5\u05d9 \u05f2=\u05d9\u05d9 "
    # Romanian's comma below, often typed as a cedilla, and Persian's heh with hamza.
    "\u0219=\u015f \u021b=\u0163 \u06c0=\u0647\u0654 "
)
_SEQUENCES = {
    **dict(entry.split("=") for entry in _VARIANTS.split()),
    # Thai and Lao sara am typed in two parts, with or without a tone mark between them.
    **{f"\u0e4d{tone}\u0e32": f"{tone}\u0e33" for tone in ("", *"\u0e48\u0e49\u0e4a\u0e4b")},
    **{f"\u0ecd{tone}\u0eb2": f"{tone}\u0eb3" for tone in ("", *"\u0ec8\u0ec9\u0eca\u0ecb")},
    # Persian digits become Arabic digits.
    **{chr(0x6F0 + digit): chr(0x660 + digit) for digit in range(10)},
}
_SEQUENCE = regex.compile("|".join(sorted(_SEQUENCES, key=len, reverse=True)))
# Persian and Urdu are often typed with Arabic's yeh and kaf. In Pashto and Sindhi they differ.
_PERSIAN = str.maketrans("\u06cc\u06a9", "\u064a\u0643")
DISTINCT_YEH_LANGUAGES = ("ps", "sd")
# Vietnamese puts the tone of oa, oe and uy on either vowel.
_TONE = regex.compile(r"(?<!q)(o(?=[ae])|u(?=y))([aey])([\u0300\u0301\u0303\u0309\u0323])(?![\w])")
# Thai tone marks in the wrong order. They belong after an upper vowel, and before sara am.
_THAI_ORDER = regex.compile("([\u0e48-\u0e4b])([\u0e31\u0e34-\u0e37])|(\u0e33)([\u0e48-\u0e4b])")
_LOOSE_JOINER = regex.compile(r"(?<![\p{L}\p{M}])[\u200c\u200d]+|[\u200c\u200d]+(?![\p{L}\p{M}])")


def standard_shapes(text: str) -> str:
    return _SHAPES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)


def standard_encoding(text: str, language: str | None) -> str:
    """Replace look-alike character sequences with one standard sequence, and return NFC text.

    `text` must be lower-case and in NFD.
    """
    text = unicodedata.normalize("NFC", _TONE.sub(r"\1\3\2", text))
    text = _LOOSE_JOINER.sub("", _SEQUENCE.sub(lambda found: _SEQUENCES[found[0]], text))
    text = _THAI_ORDER.sub(lambda found: found[0][::-1], text)
    if language not in DISTINCT_YEH_LANGUAGES:
        text = text.translate(_PERSIAN)
    return unicodedata.normalize("NFC", text)
