"""Vocabulary files, and how their tokens are matched to a model's logits."""

import numpy as np
import pytest

from speecheval.architectures.vocabulary import Vocabulary, fit_vocabulary, read_tokens
from speecheval.errors import RequestError


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return read_tokens(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tokens.txt", "  0\na 1\n7 2\n"),
        ("tokens.txt", "\ufeff7\t2\r\n\r\n 0\r\na  1 \r\n"),
        ("labels.txt", " \na\n7\n\n"),
        ("labels.txt", " \r\na \r\n7"),
        ("labels.json", '[" ", "a", "7"]'),
        ("vocab.json", '{"7": 2, " ": 0, "a": 1}'),
    ],
)
def test_every_form_gives_the_same_tokens(tmp_path, name, text):
    assert read(tmp_path, name, text) == [" ", "a", "7"]


def test_sentencepiece_files_detokenize_as_sentencepiece_does(tmp_path):
    import sentencepiece

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the sun sets", "the sea is still"] * 9),
        vocab_size=272,
        model_prefix=tmp_path / "pieces",
        byte_fallback=True,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    ids = sentencepiece.SentencePieceProcessor(str(tmp_path / "pieces.model")).encode("the café 海")
    tokens = read_tokens(tmp_path / "pieces.model")
    assert read_tokens(tmp_path / "pieces.vocab") == tokens
    assert fit_vocabulary(tokens, len(tokens) + 1, "last").detokenize(ids) == "the café 海"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("v.txt", "\n", "is empty"),
        ("v.txt", "a 0\nb\n", r"v.txt:2: 'b' is not `token id`"),
        ("v.txt", "token id\na 0\n", "v.txt:1:"),
        ("v.txt", "a 0\nb 2\n", "none with the id 1"),
        ("v.txt", "a 0\nb 0\n", "none with the id 1"),
        ("v.json", "[", "is not JSON"),
        ("v.json", '{"eng": {"a": 0}}', "must hold a list of tokens"),
        ("v.model", "text", "Cannot read the vocabulary"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, name, text, message):
    with pytest.raises(RequestError, match=message):
        read(tmp_path, name, text)


@pytest.mark.parametrize(
    ("tokens", "width", "blank", "wanted", "index"),
    [
        ("a b", 3, "last", "a b <blk>", 2),
        ("a b", 3, "first", "<blk> a b", 0),
        ("a b _", 3, 2, "a b _", 2),
        ("<pad> | a", 3, None, "<pad> ▁ a", 0),
        ("<pad> a <blank>", 3, None, "<pad> a <blank>", 2),
        ("▁a | <blk>", 3, None, "▁a | <blk>", 2),
        ("<blk> ▁a #0 #1", 2, None, "<blk> ▁a", 0),
        ("sun ##set", 3, "last", "▁sun set ▁<blk>", 2),
    ],
)
def test_the_blank_and_the_space_are_placed(tokens, width, blank, wanted, index):
    assert fit_vocabulary(tokens.split(), width, blank) == Vocabulary(tuple(wanted.split()), index)


@pytest.mark.parametrize(
    ("tokens", "width", "blank", "message"),
    [
        ("a b", 3, None, "nothing says which is the blank"),
        ("a b c", 3, None, "Set model.blank"),
        ("<pad> a", 3, None, "Set model.blank"),
        ("<s> <pad> a", 3, None, "Set model.blank"),
        ("a b", 3, 3, "model.blank=3"),
        ("a b", 3, "middle", "model.blank=middle"),
        ("a <blk>", 3, "last", "It lacks a token"),
        ("a b", 5, "last", "2 tokens, but the model's logits are 5 wide"),
        ("a b c d", 3, "last", "4 tokens, but the model's logits are 3 wide"),
    ],
)
def test_nothing_is_guessed(tokens, width, blank, message):
    with pytest.raises(RequestError, match=message):
        fit_vocabulary(tokens.split(), width, blank)


def test_lines_are_read_back(tmp_path):
    vocabulary = Vocabulary(("<pad>", " ", "a", "5", "<0xZZ>", "\u00a0b"), 0)
    back = fit_vocabulary(read(tmp_path, "vocab.txt", vocabulary.as_lines()), 6, None)
    assert back.blank == 0
    assert (
        back.detokenize([2, 1, 3, 4, 5]) == vocabulary.detokenize([2, 1, 3, 4, 5]) == "a 5<0xZZ> b"
    )


def trained(kind):
    import tokenizers
    from tokenizers import decoders, models, pre_tokenizers, trainers

    options = {
        "byte level": {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()},
        "suffix": {"end_of_word_suffix": "</w>"},
    }
    is_wordpiece = kind == "wordpiece"
    tokenizer = tokenizers.Tokenizer(models.WordPiece() if is_wordpiece else models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = {
        "byte level": (pre_tokenizers.ByteLevel(), decoders.ByteLevel()),
        "metaspace": (pre_tokenizers.Metaspace(), decoders.Metaspace()),
        "wordpiece": (pre_tokenizers.Whitespace(), decoders.WordPiece()),
        "suffix": (pre_tokenizers.Whitespace(), decoders.BPEDecoder()),
    }[kind]
    trainer = (trainers.WordPieceTrainer if is_wordpiece else trainers.BpeTrainer)(
        show_progress=False, **options.get(kind, {})
    )
    tokenizer.train_from_iterator(["the sun sets on the café", "the sea 海 is still"] * 9, trainer)
    return tokenizer


@pytest.mark.parametrize("kind", ["byte level", "metaspace", "wordpiece", "suffix"])
def test_any_tokens_are_decoded_as_the_tokenizers_library_does(kind):
    tokenizer, random = trained(kind), np.random.default_rng(0)
    tokens = [tokenizer.id_to_token(n) for n in range(tokenizer.get_vocab_size())]
    vocabulary = fit_vocabulary(tokens, len(tokens) + 1, "last")
    for _ in range(200):
        ids = [*tokenizer.encode("the").ids, *random.integers(len(tokens), size=6).tolist()]
        assert vocabulary.detokenize(ids).split() == tokenizer.decode(ids).split()


def test_subword_nmts_marks_and_icefalls_bytes():
    assert fit_vocabulary(["sun@@", "set", "now"], 4, "last").detokenize([0, 1, 2]) == "sunset now"
    tokens = ["<blk>", "<unk>", "▁ƋţŅ", "▁ƌŋţ", "▁OK", "▁"]
    assert fit_vocabulary(tokens, 6, None).detokenize([2, 3, 5]) == "你好"
    assert fit_vocabulary(tokens, 6, None).detokenize([4, 4, 2]) == "OK OK 你"
    hausa = fit_vocabulary(["<blk>", "|", "ƙ", "ɗ", "ɓ", "ƴ", "a"], 7, None)
    assert hausa.detokenize([2, 6, 1, 5]) == "ƙa ƴ"


@pytest.mark.parametrize("tokens", ["AA AE B CH", "aɪ tʃ b", "dGhl IHN1bg== cw==", "yes no maybe"])
def test_tokens_that_mark_no_word_are_refused_and_the_advice_holds(tokens):
    with pytest.raises(RequestError, match="cannot be decoded for certain"):
        fit_vocabulary(["<blk>", *tokens.split()], len(tokens.split()) + 1, None)
    marked = ["<blk>", *(f"▁{token}" for token in tokens.split())]
    assert fit_vocabulary(marked, len(marked), None).detokenize(range(1, len(marked))) == tokens


@pytest.mark.parametrize("marks", [["<sp>"], ["<SPACE>"], ["|", " "], ["|", "▁"]])
def test_an_alphabets_space_has_many_names_but_must_have_one(marks):
    letters = list("abcdefghijklmnopqrstuvwxyzƒŋũĩ")
    assert (
        fit_vocabulary([*marks, *letters], 31 + len(marks), "last").detokenize([-2, 0, -3]) == "ĩ ũ"
    )
    with pytest.raises(RequestError, match="no token for the space"):
        fit_vocabulary(["_", *letters], 32, "last")
