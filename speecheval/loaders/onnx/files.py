"""Find the ONNX graphs that `model.path` refers to: a file, a folder or a hub id."""

from collections.abc import Collection
from pathlib import Path

from speecheval.architectures.spec import ENCODER
from speecheval.architectures.transducer.steps import FUSED, JOINT, PREDICTOR
from speecheval.architectures.whisper.steps import CROSS_ATTENTION, DECODER, PREFILL
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.export.graph import Graph
from speecheval.loaders.hf import adapters
from speecheval.loaders.onnx.sherpa_whisper import require_no_sherpa_whisper
from speecheval.loaders.snapshots import download, matching

VOCABULARIES = ("vocab.txt", "tokens.txt", "vocab.json")
# For each exporter, the word that replaces "encoder" in the file name of each other network.
_PARTNERS = (
    {PREDICTOR: "predictor", JOINT: "joint"},  # speecheval's transducers
    {FUSED: "decoder_joint"},  # NeMo and onnx-asr
    {PREDICTOR: "decoder", JOINT: "joiner"},  # sherpa-onnx and icefall
    {CROSS_ATTENTION: "cross_attention", DECODER: "decoder"},  # speecheval's Whisper
    {PREFILL: "decoder", DECODER: "decoder_with_past"},  # optimum's Whisper
)
_ON_THE_HUB = (
    ["model.onnx*"],
    ["onnx/model.onnx*"],
    [f"{name}-model.onnx*" for name in (ENCODER, FUSED, PREDICTOR, JOINT)],
    ["encoder.onnx*", "encoder.weights", "decoder.onnx", "joiner.onnx"],
    ["encoder.int8.onnx", "decoder.int8.onnx", "joiner.int8.onnx"],
    ["encoder-*[0-9].onnx", "decoder-*[0-9].onnx", "joiner-*[0-9].onnx"],
    *(
        [f"{folder}{name}_model.onnx*" for name in (ENCODER, DECODER, "decoder_with_past")]
        for folder in ("", "onnx/")
    ),
)


def find_graphs(path: str, revision: str | None = None) -> tuple[dict[str, Path], str | None]:
    """Return each network's ONNX file by name, and the hub commit (None for local files)."""
    found, commit = Path(path).expanduser(), None
    if not found.exists() and found.suffix != ".onnx":
        found = download(
            path,
            revision,
            settings=["*.json", "*.txt"],
            weights=_ON_THE_HUB,
            lacking=_lacking_files,
        )
        commit = found.name
    elif revision:
        raise RequestError(f"model.revision applies to a hub id, which {path} is not.")
    encoder = _choose(path, found) if found.is_dir() else found
    return {ENCODER: encoder, **_partners(encoder)}, commit


def check_unread(path: str, graphs: Collection[Graph]) -> None:
    """Raise if the graphs' folder holds an adapter, and warn if it holds unused ONNX files."""
    files = [graph.path for graph in graphs]
    folders = {files[0].parent, settings_folder(files[0])}
    names = [*adapters.WEIGHTS, "*.onnx_adapter"]
    if found := [file for folder in folders for file in matching(folder, names)]:
        raise RequestError(
            f"{found[0]} is an adapter, which cannot be applied to an ONNX graph. Give the "
            "transformers checkpoint as model.path, with runtime=onnx. If the graph already holds "
            "the adapter, move that file away."
        )
    # Our export of a transducer also holds its predictor and joint as one graph, for onnx-asr.
    copies = [files[0].with_name(f"{FUSED}-model.onnx")]
    beside = matching(files[0].parent, ["*.onnx"])
    others = [file.name for file in beside if file not in files + copies]
    if others and not path.endswith(".onnx"):
        log.warning(
            "%s holds graphs that are not evaluated: %s. The run uses %s. To choose, give a graph "
            "as model.path.",
            path,
            ", ".join(others),
            ", ".join(file.name for file in files),
        )


def _choose(path: str, folder: Path) -> Path:
    """Return the main ONNX file in a folder: the encoder, or else the only graph.

    If several files qualify, prefer a standard name such as model.onnx, and then an fp32 encoder.
    """
    files = sorted(folder.glob("*.onnx")) or sorted(folder.glob("onnx/*.onnx"))
    encoders = [file for file in files if _partners(file)]
    unconverted = [file for file in encoders if file == _unconverted(file)]
    plain = [file for file in files if file.name in ("model.onnx", "encoder_model.onnx")]
    usual = plain[-1:] or unconverted or encoders or files
    if len(usual) == 1:
        return usual[0]
    if not encoders and any("decoder" in file.name for file in files):
        require_no_sherpa_whisper(path, folder)
        raise RequestError(
            f"{path} holds an encoder-decoder model, or a transducer that lacks its encoder or its "
            "joint. The only encoder-decoder graphs that speecheval reads are Whisper's, as "
            "exported by speecheval or by optimum."
        )
    names = ", ".join(file.name for file in usual) or "none"
    raise RequestError(f"Give one ONNX file as model.path. In {path} there are: {names}.")


def _partners(encoder: Path) -> dict[str, Path]:
    """Return the ONNX files that belong with an encoder, such as its predictor and joint.

    Each file is looked for in the encoder's precision and then in fp32, because an int8 encoder
    often comes with an fp32 predictor.
    """
    if ENCODER not in encoder.name:
        return {}

    def partner(word: str) -> Path:
        file = encoder.with_name(encoder.name.replace(ENCODER, word, 1))
        return file if file.is_file() else _unconverted(file)

    for words in _PARTNERS:
        files = {network: partner(word) for network, word in words.items()}
        if all(file.is_file() for file in files.values()):
            return files
    return {}


def _unconverted(file: Path) -> Path:
    return file.with_name(file.name.replace(".int8.", ".").replace(".fp16.", "."))


def _lacking_files(folder: Path) -> list[str]:
    """Return `["a vocabulary"]` if a downloaded folder has no vocabulary file, or else []."""
    return [] if matching(folder, VOCABULARIES) else ["a vocabulary"]


def settings_folder(file: Path) -> Path:
    """Return the folder that holds a graph's config.json and vocabulary.

    This is usually the graph's own folder. On the hub, it is often the folder above `onnx/`.
    """
    folder = file.absolute().parent
    nested = folder.name == "onnx" and not (folder / "config.json").is_file()
    return folder.parent if nested and (folder.parent / "config.json").is_file() else folder
