"""The files and lists that a search reads, and what a run records of them."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypedDict

from speecheval.architectures.decoding import Beam, BuiltInDecoding, Decoding
from speecheval.architectures.hotwords.lists import Hotwords
from speecheval.errors import RequestError
from speecheval.io.cache import remembered_sha256
from speecheval.io.files import compute_digest, to_json

if TYPE_CHECKING:
    from speecheval.corpus.corpus import Corpus


class SearchColumns(TypedDict):
    beam_size: int | None
    hotword_weight: float | None
    hotwords_hash: str | None
    lm_weight: float | None
    word_bonus: float | None
    lm_hash: str | None


@dataclass(frozen=True)
class SearchInputs:
    """A corpus's hot words, and the start of the SHA-256 of the language model's file."""

    hotwords: Hotwords | None = None
    lm_hash: str | None = None

    @classmethod
    def read(cls, decoding: Decoding, corpus: "Corpus") -> Self:
        # Imported here, so that the evaluator also runs on a machine without audio libraries.
        from speecheval.corpus.hotwords import read_hotwords

        lm_hash = None
        if isinstance(decoding, Beam) and decoding.lm:
            try:
                lm_hash = remembered_sha256(Path(decoding.lm).expanduser())[:16]
            except OSError as error:
                raise RequestError(
                    f"Cannot read the language model {decoding.lm}: {error.strerror}."
                ) from error
        return cls(read_hotwords(decoding, corpus), lm_hash)

    @property
    def shared_hotwords_hash(self) -> str | None:
        """A hash of the hot words that all utterances share. It does not depend on the corpus."""
        return compute_digest(self.hotwords.shared) if self.hotwords else None

    def columns(self, decoding: Decoding) -> SearchColumns:
        """Return the row's columns for a search. Those that do not apply to it are None."""
        keys = asdict(decoding) if isinstance(decoding, BuiltInDecoding) else {}
        return SearchColumns(
            beam_size=keys.get("beam_size"),
            hotword_weight=keys.get("hotword_weight"),
            hotwords_hash=self.hotwords.digest if self.hotwords else None,
            lm_weight=keys.get("lm_weight"),
            word_bonus=keys.get("word_bonus"),
            lm_hash=self.lm_hash,
        )

    def described(self, method: str) -> str:
        """Add the hot words' number and the digests to the description of a search."""
        details = [f"the language model's SHA-256 begins {self.lm_hash}"] if self.lm_hash else []
        if self.hotwords:
            details.append(f"the hot words were {self.hotwords.description}")
        return f"{method} ({'; '.join(details)})" if details else method

    def files(self) -> dict[str, str]:
        """Return the files for the run's folder, by name."""
        return {"hotwords.json": to_json(asdict(self.hotwords))} if self.hotwords else {}
