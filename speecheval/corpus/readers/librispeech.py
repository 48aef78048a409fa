"""Read LibriSpeech in its official layout, from disk or after downloading it from OpenSLR."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from speecheval.corpus.paths import existing_path
from speecheval.corpus.utterance import Entry, Utterance
from speecheval.errors import RequestError, suggestion
from speecheval.io.cache import cache_directory, cached_folder
from speecheval.io.download import download
from speecheval.io.tables import Problem, filled_lines, id_and_rest

SHA256 = {
    "dev-clean": "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
    "dev-other": "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
    "test-clean": "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
    "test-other": "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29",
    "train-clean-100": "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
    "train-clean-360": "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf",
    "train-other-500": "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2",
}


@dataclass(frozen=True)
class LibriSpeech:
    path: str | None = None
    split: str = "test-clean"
    url: str = "https://www.openslr.org/resources/12"

    def read(self) -> Iterator[Entry]:
        folder = self._split_folder(existing_path(self.path) if self.path else self._downloaded())
        listed, speakers = set(), _speakers(folder.parent / "SPEAKERS.TXT")
        for transcript in sorted(folder.glob("*/*/[!.]*.trans.txt")):
            for origin, line in filled_lines(transcript):
                name, text = id_and_rest(line)
                audio, speaker = transcript.parent / f"{name}.flac", name.partition("-")[0]
                listed.add(audio)
                meta = speakers.get(speaker, {})
                yield Utterance(name, audio, text, speaker=speaker, origin=origin, meta=meta)
        for audio in sorted(set(folder.glob("*/*/[!.]*.flac")) - listed):
            yield Problem(str(audio), "no .trans.txt beside it has its transcript", audio.stem)

    def _split_folder(self, root: Path) -> Path:
        root = root.absolute()
        for folder in (root / self.split, root / "LibriSpeech" / self.split):
            if folder.is_dir():
                return folder
        if root.name == self.split:
            return root
        found = [p.name for p in (root, *root.glob("*"), *root.glob("*/*")) if p.name in SHA256]
        hint = f"Set data.split to one of: {', '.join(found)}." if found else "Check data.path."
        raise RequestError(f"{root} has no LibriSpeech split named {self.split}. {hint}")

    def _downloaded(self) -> Path:
        if self.split not in SHA256:
            raise RequestError(
                f"LibriSpeech has no split {self.split}. {suggestion(self.split, SHA256)}"
            )

        def fetch(draft: Path) -> None:
            archive = cache_directory("downloads") / f"librispeech-{self.split}.tar.gz"
            download(f"{self.url.rstrip('/')}/{self.split}.tar.gz", SHA256[self.split], archive)
            shutil.unpack_archive(archive, draft, filter="data")
            archive.unlink()

        return cached_folder("corpora", ["librispeech", SHA256[self.split]], fetch)


def _speakers(file: Path) -> dict[str, dict[str, str]]:
    """Return each speaker's gender from LibriSpeech's SPEAKERS.TXT, if that file exists."""
    rows = [line.split("|") for _, line in filled_lines(file)] if file.is_file() else []
    return {row[0].strip(): {"gender": row[1].strip()} for row in rows if len(row) > 1}
