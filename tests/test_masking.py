"""Which keys and values are secrets, and what is left of a text once they are masked."""

import json
from urllib.parse import quote

import pytest

from speecheval.masking import (
    find_secrets,
    mask_config,
    mask_message,
    names_secret,
    remember_secrets,
)
from speecheval.results.identity import flatten
from speecheval.results.secrets import mask_overrides
from tests.test_interface import NAMES

SECRET_KEYS = """
    api_key apiKey APIKEY api-key api_keys api_key_2 openai_api_key key deepgram_key token hf_token
    HF_TOKEN access_token accessToken authtoken use_auth_token password db_password passwd pass
    passphrase secret client_secret aws_secret_access_key aws_access_key_id private_key credentials
    credentials.user auth auth.user bearer cookie jwt sas_token headers.Authorization
    headers.X-Api-Key headers.Ocp-Apim-Subscription-Key
"""
OTHER_KEYS = """
    max_new_tokens max_tokens tokens tokenizer tokenizer_path blank_token pad_token eos_token_id
    word_delimiter_token suppress_tokens token_budget keywords keyword_boost hotkey weights_key
    text_key api_key_env password_file token_url second_pass passes author secretary auth._target_
    model_key config_key engine_key d_key n_token ntoken num_token new_token
"""


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    monkeypatch.setattr("speecheval.masking._remembered", set())


@pytest.mark.parametrize("key", SECRET_KEYS.split())
def test_a_key_that_names_a_secret(key):
    assert mask_overrides([f"+model.{key}=abc"]) == [f"+model.{key}=***"]


@pytest.mark.parametrize("key", OTHER_KEYS.split())
def test_a_key_that_only_resembles_one(key):
    assert mask_overrides([f"+model.{key}=abc"]) == [f"+model.{key}=abc"]


def test_no_key_of_ours_is_taken_for_a_secret():
    keys = " ".join(flatten({key: NAMES[key] for key in ("commands", "groups")}).values())
    assert [key for key in keys.split() if names_secret(key)] == []
    assert not names_secret("dims.token")


def test_a_config_keeps_its_shape_and_all_that_is_no_secret():
    kept = {"token": True, "api_key": None, "my_token": "<|en|>", "prompt": "the key: be brief"}
    config = {"model": kept | {"password": 1234, "accounts": [{"name": "a", "token": "b"}]}}
    assert mask_config(config) == {
        "model": kept | {"password": "***", "accounts": [{"name": "a", "token": "***"}]}
    }


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("https://ann:pw@host/v1", "https://***@host/v1"),
        ("wss://tok@host:80/v1", "wss://***@host:80/v1"),
        ("https://ann:p@ss@host/a@b", "https://***@host/a@b"),
        ("https://ann:p/s#s@host/a", "https://***@host/a"),
        ("No file /cwd/https:/ann:pw@host/a.", "No file /cwd/https:/***@host/a."),
        ("https://h/a?sv=1&sig=x%2By&se=2", "https://h/a?sv=1&sig=***&se=2"),
        ("/a?X-Amz-Credential=c&X-Amz-Signature=s", "/a?X-Amz-Credential=***&X-Amz-Signature=***"),
        ("Cannot reach https://h/?key=k.", "Cannot reach https://h/?key=***."),
        ("https://h/#access_token=t", "https://h/#access_token=***"),
        ("AccountName=a;AccountKey=k==;x=1", "AccountName=a;AccountKey=***;x=1"),
        ("run --api-key=k --fast", "run --api-key=*** --fast"),
        ("{'api_key': 'a b', 'n': 'c'}", "{'api_key': '***', 'n': 'c'}"),
        ("Authorization: Bearer abcd.efgh", "Authorization: Bearer ***"),
        ("run -v --api-key sk-1 --beam 5", "run -v --api-key *** --beam 5"),
        ("sh -c 'run --password \"a b\"'", "sh -c 'run --password \"***\"'"),
        ("['--api-key', 'sk-1', '-v']", "['--api-key', '***', '-v']"),
        ("curl -H 'X-Api-Key: sk-1' -H 'Accept: a'", "curl -H 'X-Api-Key: ***' -H 'Accept: a'"),
        ("Authorization: Key sk-1", "Authorization: Key ***"),
        ("Cookie: a=1; b=2", "Cookie: ***"),
        ("curl -u ann:pw host", "curl -u ann:*** host"),
    ],
)
def test_credentials_within_a_text(text, masked):
    assert mask_message(text) == mask_config(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "http://host:8000/models/a@main?language=de&max_tokens=5",
        "hf://datasets/org/name@v2/a.jsonl",
        "/data/ann@example.org/a.wav",
        "Settings are typed as key=value. Set model.api_key=...",
        "run --use-auth-token --max-tokens 5 --no-auth a.wav --api-key-file k.txt",
        "Content-Type: audio/wav",
    ],
)
def test_a_text_with_no_credentials(text):
    assert mask_message(text) == text


@pytest.mark.parametrize(
    ("typed", "masked"),
    [
        ("+model.api_key='a b'", "+model.api_key=***"),
        ("+model.api_key=${oc.env:KEY}", None),
        ("+model.api_key='${oc.env:KEY}'", None),
        ("+model.api_key=${oc.env:KEY,abc}", "+model.api_key=***"),
        ("+model.header=${oc.env:API_KEY,abc}", "+model.header=${oc.env:API_KEY,***}"),
        ("+model.url=https://ann:${oc.env:PW}@host", None),
        ("+model.headers={a:1,X-Api-Key:'b,c'}", "+model.headers={a:1,X-Api-Key:***}"),
        ("+model.client={login:{password:abc}}", "+model.client={login:{password:***}}"),
        ("+model.client={a:{auth:{pin:12}},b:2}", "+model.client={a:{auth:***},b:2}"),
        ("+model.client={api_keys:[a,b]}", "+model.client={api_keys:***}"),
        ("+model.client={token:${oc.env:KEY}}", None),
        ("+model.headers.Authorization=Bearer ${oc.env:KEY}", None),
        ("+model.token=null", None),
        ("+model.args=[--api-key,sk-1,--beam,5]", "+model.args=[--api-key,***,--beam,5]"),
        ("+model.args=[--api-key,${oc.env:KEY}]", None),
        ("+model.args='--api-key sk-1'", "+model.args='--api-key ***'"),
        ("+model.header='X-Api-Key: sk-1'", "+model.header='X-Api-Key: ***'"),
        ("+model.header='X-Api-Key: ${oc.env:KEY}'", None),
    ],
)
def test_an_override(typed, masked):
    assert mask_overrides([typed]) == [masked or typed]


@pytest.mark.parametrize("spell", [str, repr, json.dumps, lambda text: quote(text, safe="")])
def test_a_remembered_secret_is_masked_however_a_message_quotes_it(spell):
    remember_secrets([secret := "pa/ss\\w\u00f6rd+1\n"])
    assert mask_message(f"refused {spell(secret)}").strip("'\"").endswith("***")
    assert "rd" not in mask_message(spell(secret))


def test_a_short_secret_leaves_other_settings_and_longer_words_alone():
    remember_secrets(["test"])
    assert mask_config({"split": "test", "api_key": "test"}) == {"split": "test", "api_key": "***"}
    assert mask_message("test is wrong for test-clean") == "*** is wrong for test-clean"


def test_a_variable_that_is_named_like_a_secret(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "0123456789abcdefgh")
    remember_secrets([])
    assert mask_config("https://host/0123456789abcdefgh/v1") == "https://host/***/v1"


def test_the_item_after_an_option_in_a_list_is_its_value():
    config = {"args": ["--api-key", "sk-1", "--beam", 5, "--auth", "--fast", "--no-auth", "a.wav"]}
    assert find_secrets(config) == {"sk-1"}
    assert mask_config(config)["args"] == ["--api-key", "***", *config["args"][2:]]
