"""Find a `.nemo` archive, and read its members without unpacking it."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import yaml

from speecheval.console import quiet_libraries
from speecheval.errors import RequestError, first_line, import_extra, suggestion
from speecheval.io import download
from speecheval.io.cache import cache_directory, cached_folder
from speecheval.loaders import snapshots

WEIGHTS = "model_weights.ckpt"
_WEIGHT_SUFFIXES = (".ckpt", ".pt", ".pth", ".bin", ".safetensors", ".nemo")


def find_archive(path: str, revision: str | None) -> tuple[Path, str | None]:
    """Return the path of the `.nemo` file, and its hub commit (None if not from the hub)."""
    local = Path(path).expanduser()
    if not local.is_file() and (local.is_dir() or path.endswith(".nemo")):
        raise RequestError(f"model.path={path} is not a .nemo file.")
    if "/" in path and not local.is_file():
        folder = snapshots.download(path, revision, settings=[], weights=[["*.nemo"]])
        archives = sorted(folder.glob("*.nemo"))
        if len(archives) > 1:
            names = ", ".join(map(str, archives))
            raise RequestError(f"{path} holds several models. Give one as model.path: {names}.")
        return archives[0], folder.name
    if revision:
        raise RequestError(f"model.revision applies to a hub id, which {path} is not.")
    if local.is_file():
        return local, None
    folder = cached_folder("checkpoints", ["nemo", path], partial(_from_catalogue, path))
    return folder / "model.nemo", None


def _from_catalogue(name: str, folder: Path) -> None:
    with quiet_libraries():
        models = import_extra("nemo.collections.asr.models", "nemo", "model=nemo")
        catalogue = {
            m.pretrained_model_name: m.location for m in models.ASRModel.list_available_models()
        }
    if name not in catalogue:
        raise RequestError(
            f"model.path={name} is no file, and no model in NeMo's catalogue. For a model on the "
            f"hub, write nvidia/{name}. {suggestion(name, catalogue)}"
        )
    partial_file = cache_directory("downloads") / f"{name}.nemo"
    download.download(catalogue[name], None, partial_file)
    partial_file.rename(folder / "model.nemo")


@contextmanager
def open_member(archive: Path, name: str) -> Iterator[IO[bytes]]:
    try:
        with tarfile.open(archive) as members:
            # Listing every member finds a truncated archive, whichever member was cut.
            files = [member for member in members.getmembers() if member.isfile()]
            found = (member for member in files if PurePosixPath(member.name).name == name)
            member = next(found, None)
            stream = members.extractfile(member) if member else None
            if stream is None:
                raise RequestError(f"{archive} is no .nemo archive: it has no {name}.")
            # PyTorch seeks back and forth, and each backward seek would unzip the file again.
            zipped = isinstance(members.fileobj, gzip.GzipFile)
            yield io.BytesIO(stream.read()) if zipped else stream
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise RequestError(f"{archive} is no .nemo archive, or is truncated.") from error


def other_weights(archive: Path) -> list[str]:
    """Return the archive's weight files, other than the one that NeMo loads."""
    with tarfile.open(archive) as members:
        names = [PurePosixPath(each.name).name for each in members if each.isfile()]
    if names.count(WEIGHTS) > 1:
        raise RequestError(f"{archive} holds several files named {WEIGHTS}. Save the model again.")
    # macOS's tar adds a hidden file of attributes for each member.
    visible = (name for name in names if not name.startswith("."))
    return [name for name in visible if name.endswith(_WEIGHT_SUFFIXES) and name != WEIGHTS]


def read_config(archive: Path) -> dict[str, Any]:
    with open_member(archive, "model_config.yaml") as stream:
        try:
            loaded = yaml.safe_load(stream)
            config = _with_targets(loaded.get("model", loaded))
        except (yaml.YAMLError, AttributeError) as error:
            raise RequestError(f"{archive} has a damaged config: {first_line(error)}") from error
    if not all(isinstance(config.get(part), dict) for part in ("preprocessor", "encoder")):
        raise RequestError(f"{archive} is not a speech recognition model.")
    return dict(config)


def _with_targets(node: Any) -> Any:
    """Convert the `cls` and `params` keys of early NeMo configs to `_target_` and its arguments."""
    if not isinstance(node, dict):
        return node
    node = {
        "_target_" if key == "cls" else key: _with_targets(value) for key, value in node.items()
    }
    params = node.pop("params", {}) if "_target_" in node else {}
    return node | params
