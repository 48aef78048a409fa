"""Which differences between two runs mean that their system has changed."""

import pytest

from speecheval.results.contents import changed_part
from speecheval.results.run import Run


def run(config, row=None, **record):
    return Run(None, {"config": config, "row": row or {}, **record})


@pytest.mark.parametrize(
    ("config", "fields", "part"),
    [
        ({}, lambda digest: {"row": {"model_hash": digest}}, "model"),
        ({}, lambda digest: {"row": {"calibration_hash": digest}}, "calibration audio"),
        ({}, lambda digest: {"row": {"hotwords_hash": digest}}, None),
        ({"runtime": {"engine": "mine.engine"}}, lambda digest: {"engine_hash": digest}, "engine"),
        ({"runtime": {"engine": None}}, lambda digest: {"engine_hash": digest}, None),
        ({}, lambda digest: {"source_hashes": {"decoding": digest}}, "decoding code"),
        ({}, lambda digest: {"code_hashes": {"decoding": digest}}, None),
    ],
)
def test_a_changed_part_is_named(config, fields, part):
    old, new = (run(config, **fields(digest)) for digest in ("a", "b"))
    assert (changed_part(old, new), changed_part(old, old)) == (part, None)


def test_a_hash_that_an_earlier_release_did_not_store_is_no_change():
    old, new = run({}), run({}, source_hashes={"decoding": "a"})
    assert (changed_part(old, new), changed_part(new, old)) == (None, None)
