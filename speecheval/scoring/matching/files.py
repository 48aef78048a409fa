"""Read a reference file and a hypothesis file, and match their utterances."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.columns import Columns
from speecheval.scoring.formats.detection import Format
from speecheval.scoring.formats.reader import TranscriptFile
from speecheval.scoring.formats.recogs import has_recogs_field
from speecheval.scoring.formats.texts import Texts
from speecheval.scoring.matching.by_id import Matched, OnMismatch, match
from speecheval.scoring.matching.without_ids import share_ids


@dataclass(frozen=True)
class TranscriptReader:
    """Reads transcript files with the user's `columns`, `ref_format` and `hyp_format` settings."""

    columns: dict[str, str | None] = field(default_factory=dict)
    ref_format: Format | None = None
    hyp_format: Format | None = None

    def references(self, path: Path) -> Texts:
        return TranscriptFile(path, Columns(self.columns, "columns"), "text").read(self.ref_format)

    def hypotheses(self, path: Path) -> Texts:
        columns = Columns(self.columns, "columns")
        return TranscriptFile(path, columns, "hypothesis").read(self.hyp_format)

    def own_references(self, hypotheses: Texts) -> Texts | None:
        """Return the references stored in an icefall hypothesis file, or None if there are none."""
        if hypotheses.format == "recogs" and has_recogs_field(hypotheses.files[0], "ref"):
            return replace(self, ref_format="recogs").references(hypotheses.files[0])
        return None

    def warn_if_unused(self, references: Sequence[Texts], hypotheses: Sequence[Texts]) -> None:
        """Warn of each format or column setting that applies to none of the given files."""
        Columns(self.columns, "columns")  # Refuses an unknown key, even if no file was read.
        used = {"ref_format": references, "hyp_format": hypotheses}
        unused = [key for key, files in used.items() if getattr(self, key) and not files]
        for role, name in self.columns.items():
            files = hypotheses if role == "hypothesis" else [*references, *hypotheses]
            if name and not any(each.format in ("table", "json") for each in files):
                unused.append(f"columns.{role}")
        for key in unused:
            log.warning("%s does nothing, as it applies to none of the files that were read.", key)


def match_files(
    ref: Path | None, hyp: Path, *, reader: TranscriptReader, on_mismatch: OnMismatch
) -> Matched:
    """Read and match two files. `ref` may be None if `hyp` holds the references too."""
    references = reader.references(ref) if ref else None
    hypotheses = reader.hypotheses(hyp)
    references = references or reader.own_references(hypotheses)
    if references is None:
        raise RequestError(f"There are no references for {hyp}. Give ref=FILE hyp=FILE.")
    reader.warn_if_unused([references], [hypotheses])
    check_not_copied(references, hypotheses)
    return match_texts(references, hypotheses, on_mismatch)


def match_texts(references: Texts, hypotheses: Texts, on_mismatch: OnMismatch) -> Matched:
    shared_references, (shared_hypotheses,) = share_ids(references, [hypotheses])
    matched = match(shared_references or references, shared_hypotheses, on_mismatch)
    return replace(matched, files=[*references.files, *hypotheses.files])


def check_not_copied(references: Texts, hypotheses: Texts) -> None:
    """Warn if every hypothesis equals its reference, which suggests that the wrong text was read.

    Raise an error instead if references and hypotheses were read from the same column of a table,
    and the table has other columns that could hold the hypotheses.
    """
    ref_texts = {key: line.text for key, line in references.lines.items()}
    hyp_texts = {key: line.text for key, line in hypotheses.lines.items()}
    if not ref_texts or ref_texts != hyp_texts:
        return
    key, hypothesis = next(iter(hypotheses.lines.items()))
    is_same_column = hypothesis.column and hypothesis.column == references.lines[key].column
    if is_same_column and hypothesis.meta:
        raise RequestError(
            f"The column {hypothesis.column} of {hypotheses.name} holds the references, and would "
            "be scored against itself. Name the column of the hypotheses with columns.hypothesis. "
            f"The other columns are: {', '.join(hypothesis.meta)}."
        )
    log.warning("Every hypothesis in %s is identical to its reference.", hypotheses.name)
