"""Score stored runs again, as `ref=` and `normalizer=` do."""

from speecheval.compare.references import read_reference_files
from speecheval.compare.rescoring import Rescorer, Rescoring
from speecheval.config.compose import default_config
from speecheval.config.member import Member
from speecheval.scoring.matching.files import TranscriptReader


def normalizer(name, **keys):
    config = default_config("score", f"normalizer={name}")["normalizer"]
    return Member("normalizer", config | keys)


def rescored(runs, ref=None, name=None, on_mismatch="fail"):
    files = read_reference_files(ref, TranscriptReader())
    rescorer = Rescorer(Rescoring(files, name and normalizer(name), on_mismatch), runs)
    return [rescorer.rescore(run) for run in runs]
