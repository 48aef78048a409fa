from itertools import groupby

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from speecheval.architectures.ctc.search import best_path, collapse, frame_tokens, join_chunks
from speecheval.architectures.vocabulary import Vocabulary, fit_vocabulary
from speecheval.errors import RequestError

LETTERS = fit_vocabulary(["<pad>", "|", *"abes"], 6, None)


def frames(text):
    return np.array(["_|abes".index(mark) for mark in text], dtype="int32")


def transcribe(path, vocabulary):
    return collapse(np.stack([path, 0.0 * path])[:, None], [len(path)], vocabulary)[0].text


@pytest.mark.parametrize(
    ("path", "text"), [("sse_e|a", "see a"), ("||a|_|b|", "a b"), ("___", ""), ("", "")]
)
def test_repeats_merge_before_blanks_go(path, text):
    assert transcribe(frames(path), LETTERS) == text


def test_subwords_join_and_a_blank_beyond_the_vocabulary_is_last():
    pieces = ["▁sun", "set", "▁now"]
    assert (
        transcribe(np.array([0, 3, 1, 1, 2, 3]), fit_vocabulary(pieces, 4, "last")) == "sunset now"
    )
    for width, blank in [(5, "last"), (4, None)]:
        with pytest.raises(RequestError, match=f"{width} wide"):
            fit_vocabulary(pieces, width, blank)


@given(st.integers(0, 2**32 - 1), st.integers(0, 3), st.integers(1, 40))
def test_decoding_follows_the_definition(seed, blank, length):
    logits = np.random.default_rng(seed).normal(size=(length, 4)).astype("float32")
    lengths, vocabulary = [length, length // 2, 1], Vocabulary(tuple("abcd"), blank)
    batch = torch.from_numpy(logits).expand(3, -1, -1)
    for found, n in zip(
        collapse(best_path(batch).numpy(), lengths, vocabulary), lengths, strict=True
    ):
        best = logits[:n].argmax(1)
        runs = [
            (token, next(group)[0]) for token, group in groupby(enumerate(best), lambda e: e[1])
        ]
        emitted = [(token, start) for token, start in runs if token != blank]
        assert found.text == "".join("abcd"[t] for t, _ in emitted)
        assert list(zip(found.tokens, found.frames, strict=True)) == emitted
        scores = [batch[0, start].log_softmax(0)[token].item() for token, start in emitted]
        assert list(found.scores) == pytest.approx(scores, abs=1e-5)
        assert frame_tokens(found, blank).tolist() == best.tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_frame_that_is_not_finite_is_marked(dtype):
    nan, inf = torch.nan, torch.inf
    logits = [[1, nan, 2], [nan, 5, 0], [0, inf, 1], [-inf, -inf, -inf], [-inf, -1, -2]]
    tokens, scores = best_path(torch.tensor([logits], dtype=dtype))[:, 0]
    assert (scores.isnan().tolist(), tokens[-1]) == ([True] * 4 + [False], 1)


@pytest.mark.parametrize(
    ("left", "right"), [("b_|___a____", "____a___|s"), ("b_|____a___", "___a____|s")]
)
def test_a_token_that_two_chunks_place_a_frame_apart_is_kept_once(left, right):
    assert transcribe(join_chunks([frames(left), frames(right)], [0, 3]), LETTERS) == "b a s"


def test_the_ends_of_chunks_where_the_model_lacks_context_are_dropped():
    joined = join_chunks([frames("a_b_e_s_ee"), frames("bbe_s_a_b")], [0, 2])
    assert transcribe(joined, LETTERS) == "abesab"
