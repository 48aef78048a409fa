"""Check a job's settings against its model, and open the model's recognizer for that job."""

from contextlib import ExitStack
from dataclasses import replace

from speecheval.architectures.hotwords.lists import Hotwords
from speecheval.architectures.model import SpeechModel
from speecheval.architectures.recognizer import Recognizer, ReusesEncoder, TakesHotwords
from speecheval.batching.padding import Padding
from speecheval.console import log
from speecheval.errors import UnsupportedError
from speecheval.evaluation.settings import EvaluationSettings
from speecheval.io.watched_files import WatchedFiles
from speecheval.runtimes.base import Backend, Target


def require_abilities(model: SpeechModel, settings: EvaluationSettings) -> None:
    """Refuse settings that the model does not support, before any weights are loaded."""
    if settings.timestamps and not model.gives_word_times:
        raise UnsupportedError(
            f"timestamps=true needs a CTC model or a transducer, which {model.path} is not."
        )
    if settings.profile and not model.networks:
        raise needs_network("profile=true", model)
    if settings.encoder_key and not model.networks:
        raise needs_network("reuse_encoder=true", model)


def resolve_settings(
    settings: EvaluationSettings, model: SpeechModel, *, on_gpu: bool
) -> EvaluationSettings:
    """Fill in the defaults that depend on the model and the device, and warn of unused keys."""
    padding = settings.padding
    if padding.round_lengths is None:
        padding = replace(padding, round_lengths=on_gpu and model.padding_exact)
    if settings.overlap and not on_gpu:
        log.warning("overlap=true does nothing without a GPU.")
    uses_buckets = on_gpu or padding.name == "bucket" or padding.round_lengths
    if padding.buckets != Padding.buckets and not uses_buckets:
        log.warning("padding.buckets does nothing on a CPU without padding=bucket.")
    decoding = model.resolve_decoding(settings.decoding)
    return replace(
        settings,
        padding=padding,
        overlap=settings.overlap and on_gpu,
        decoding=decoding,
        scenario=settings.scenario.for_model(model, decoding),
    )


def needs_network(setting: str, model: SpeechModel) -> UnsupportedError:
    return UnsupportedError(f"{setting} needs a network, and {model.path} {model.why_no_network}.")


def open_recognizer(
    model: SpeechModel,
    *,
    backend: Backend | None,
    target: Target,
    settings: EvaluationSettings,
    hotwords: Hotwords | None,
    files: WatchedFiles,
) -> Recognizer:
    """Load the model's weights, and return a recognizer that the caller must close."""
    recognizer = model.open(
        backend, target, settings.decoding, padding=settings.padding, batch_size=settings.batch_size
    )
    with ExitStack() as on_failure:
        on_failure.callback(recognizer.close)
        files.require_unchanged()
        if settings.encoder_key:
            if not isinstance(recognizer, ReusesEncoder):
                raise needs_network("reuse_encoder=true", model)
            recognizer.reuse_encoder(settings.encoder_key)
        give_hotwords(recognizer, hotwords, model)
        on_failure.pop_all()
    return recognizer


def give_hotwords(recognizer: Recognizer, hotwords: Hotwords | None, model: SpeechModel) -> None:
    if hotwords is None:
        return
    if not isinstance(recognizer, TakesHotwords):
        raise UnsupportedError(f"{model.path} cannot boost hot words.")
    recognizer.use_hotwords(hotwords)
