"""The `data.*` keys that every corpus layout takes."""

from dataclasses import dataclass
from typing import Literal

from speecheval.console import log
from speecheval.corpus.utterance import channel_index
from speecheval.errors import RequestError
from speecheval.io.tables import BadRowError


@dataclass(frozen=True)
class CorpusOptions:
    """Options for `open_corpus`.

    If `group_by` is set, then `limit` and `sample_size` count groups instead of utterances.
    """

    limit: int | None = None
    sample_size: int | None = None
    seed: int | None = None
    sample_by: Literal["speaker", "utterance"] | None = None
    on_error: Literal["fail", "skip"] = "fail"
    allow_commands: bool = False
    track: int | None = None
    channel: str | None = None
    group_by: str | None = None
    order_by: str | None = None
    group_text: Literal["joined", "whole"] | None = None
    group_refs: str | None = None

    def __post_init__(self) -> None:
        for key, least in (("limit", 1), ("sample_size", 1), ("track", 0)):
            if (value := getattr(self, key)) is not None and value < least:
                raise RequestError(f"data.{key} must be at least {least}, not {value}.")
        for key in ("seed", "sample_by"):
            if getattr(self, key) is not None and self.sample_size is None:
                log.warning("data.%s does nothing without data.sample_size.", key)
        for key in ("group_by", "order_by", "group_refs"):
            if getattr(self, key) == "":
                raise RequestError(f"data.{key} is empty. Give it a value, or leave it out.")
        for key in ("order_by", "group_text", "group_refs"):
            if getattr(self, key) is not None and self.group_by is None:
                raise RequestError(f"data.{key} needs data.group_by. Set that too.")
        if self.group_text and self.group_refs:
            raise RequestError(
                "data.group_text and data.group_refs both say where the references are. Give one."
            )

    @property
    def channel_number(self) -> int | None:
        """The audio channel that `data.channel` selects, counted from 0, or None if it is unset."""
        try:
            return None if self.channel is None else channel_index(self.channel, first=0)
        except BadRowError as error:
            raise RequestError(
                f"data.channel={self.channel} must be a number from 0, a letter, left or right."
            ) from error

    @property
    def row_limit(self) -> int | None:
        """How many corpus rows to read, or None for all. With `data.group_by`, all are read."""
        return None if self.group_by else self.limit
