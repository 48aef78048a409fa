"""The examples of docs/extending.md work from a `--config-dir` folder, and the seam holds."""

import ast
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import save_file

from speecheval import extend
from speecheval.architectures.decoding import Greedy
from speecheval.errors import SpeechevalError, UnsupportedError
from speecheval.features.front_end import FrontEnd
from tests.support.cli import ROOT
from tests.support.corpora import write_text
from tests.support.data import RATE, babble, read_waveforms
from tests.support.families import assert_matches, run
from tests.support.models import Upstream
from tests.support.networks import load_model, transcribe
from tests.support.searches import recognize

PAGE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
EXAMPLES = {
    path: code for code, path in re.findall(r"```\w+\n(# (mine/\S+)\n.*?)```", PAGE, re.DOTALL)
}
ARCHITECTURES = [
    f"speecheval.architectures.{folder.name}."
    for folder in (ROOT / "speecheval/architectures").iterdir()
    if (folder / "model.py").is_file()
]


@pytest.fixture
def install(monkeypatch):
    """Write one module and one YAML file from the page, and return the overrides that use them."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    modules = []

    def write(module, config):
        for path in (f"mine/{module}.py", f"mine/{config}.yaml"):
            write_text(path, EXAMPLES[path])
        modules.append(module)
        return ["--config-dir", "mine", config.replace("/", "=")]

    yield write
    for module in modules:
        sys.modules.pop(module, None)


def save_linear(weight, file, lines):
    write_text(f"my-model/{file}", "\n".join(lines))
    save_file({"weight": weight, "bias": torch.zeros(len(weight))}, "my-model/model.safetensors")
    return "model.path=my-model"


def test_a_decoder_is_one_module_and_one_yaml_file(cli, install, tiny_parakeet, tiny_corpus):
    words = [*install("blank_penalty", "decoding/blank_penalty"), "model=hf"]
    words += [f"model.path={tiny_parakeet}", "batch_size=3", "timestamps=true"]
    upstream, vocabulary = Upstream(tiny_parakeet), load_model(tiny_parakeet).spec.vocabulary
    greedy, wanted = {}, {}
    for name, audio in read_waveforms(tiny_corpus).items():
        scores = torch.as_tensor(upstream.log_probabilities(audio)).clone()
        scores[:, vocabulary.blank] -= 5
        path = scores.argmax(1).unique_consecutive()
        wanted[name] = vocabulary.detokenize(path[path != vocabulary.blank].tolist())
        greedy[name] = upstream.transcript(audio)
    assert wanted != greedy
    result = run(tiny_corpus, *words, "decoding.penalty=5")
    assert result.transcripts == wanted
    assert (result.row["decoder"], result.row["padding_safe"]) == ("blank-penalty-ctc", True)
    for line in (result.folder / "utterances.jsonl").read_text().splitlines():
        utterance = json.loads(line)
        assert [each["word"] for each in utterance["words"]] == wanted[utterance["id"]].split()
    # Another penalty is another job.
    assert run(tiny_corpus, *words, "decoding.penalty=0", "resume=true").transcripts == greedy
    assert cli("report").status == 0
    methods = " ".join(next(Path("outputs/report").glob("methods.*")).read_text().split())
    assert "with greedy CTC decoding and a blank penalty of 5" in methods


@pytest.mark.parametrize("model", ["tiny_tdt", "tiny_whisper"])
def test_a_decoder_is_refused_for_a_model_that_it_has_no_search_for(
    request, install, tiny_corpus, model
):
    words = install("blank_penalty", "decoding/blank_penalty")
    family = "whisper" if model == "tiny_whisper" else "hf"
    with pytest.raises(UnsupportedError, match="BlankPenalty has no search for"):
        run(tiny_corpus, *words, f"model={family}", f"model.path={request.getfixturevalue(model)}")


def test_a_ctc_family_is_one_module_and_one_yaml_file(install, tiny_corpus):
    weight = torch.randn((3, 80), generator=torch.Generator().manual_seed(0))
    words = install("linear_ctc", "model/linear_ctc")
    words.append(save_linear(weight, "tokens.txt", ["\u2581a", "b", "<blk>"]))

    def log_probabilities(audio):
        front_end = FrontEnd(extend.PRESETS["nemo"])
        features, _ = front_end(torch.tensor(audio)[None], torch.tensor([len(audio)]))
        return (weight @ features[0, :, ::2]).T.log_softmax(-1)

    def transcript(audio):
        path = log_probabilities(audio).argmax(1).unique_consecutive()
        return "".join([" a", "b", ""][token] for token in path).strip()

    upstream = SimpleNamespace(log_probabilities=log_probabilities, transcript=transcript)
    result = assert_matches(upstream, tiny_corpus, *words, "runtime=onnx", "batch_size=3")
    assert (result.row["model"], result.row["decoder"]) == ("linear_ctc", "greedy-ctc")


@pytest.fixture
def commands(install):
    """A model that says "low" or "high" for a tone, and a corpus of such tones."""
    weight = torch.zeros(2, 80)
    weight[0, :20] = weight[1, 50:70] = 1
    words = install("spoken_commands", "model/commands")
    words.append(save_linear(weight, "commands.txt", ["low", "high"]))
    rows = []
    for number, (text, hertz) in enumerate([("low", 300), ("high", 4000), ("low", 200)]):
        time_s = np.arange(RATE * (number + 1) // 2) / RATE
        soundfile.write(f"{number}.wav", 0.5 * np.sin(2 * np.pi * hertz * time_s), RATE)
        rows.append(json.dumps({"audio_filepath": f"{number}.wav", "text": text}))
    write_text("tones.jsonl", "\n".join(rows))
    return words


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_a_family_with_its_own_search_is_one_module_and_one_yaml_file(commands, runtime):
    result = run("tones.jsonl", *commands, f"runtime={runtime}", "batch_size=2", "profile=true")
    assert result.transcripts == {"0": "low", "1": "high", "2": "low"}
    row = result.row
    assert (row["model"], row["decoder"], row["runtime"]) == ("commands", "best-mean", runtime)
    assert min(row["features_s"], row["infer_s"], row["decode_s"]) > 0
    assert (result.folder / "profile.txt").is_file()


def test_a_family_is_refused_what_it_does_not_declare(cli, commands):
    with pytest.raises(UnsupportedError, match="timestamps=true needs"):
        run("tones.jsonl", *commands, "timestamps=true")
    cli("export", *commands, "to=out").refused("has a search of its own")


@dataclass
class Fixed(extend.CtcDecoding):
    make_search: object

    def ctc_search(self, vocabulary, device):
        return self.make_search(vocabulary)


LABEL = extend.DecoderLabel("faulty", "a faulty search")


@pytest.mark.parametrize(
    "find_path",
    [lambda scores: scores.argmax(1)[1:], lambda scores: np.full(len(scores), -1)],
    ids=["too short", "no such token"],
)
def test_a_path_that_does_not_fit_is_refused(tiny_parakeet, find_path):
    decoding = Fixed(lambda vocabulary: extend.PathSearch(LABEL, vocabulary, find_path))
    with pytest.raises(SpeechevalError, match="faulty must return one token id"):
        transcribe(load_model(tiny_parakeet), {"u": babble(1)}, decoding=decoding)


def test_a_search_that_gives_no_frames_is_refused(tiny_parakeet):
    class TextOnly(extend.Search):
        label = LABEL

        def start(self, frames, lengths, clock):
            return lambda: [extend.Hypothesis("hello", length=n) for n in lengths]

    with pytest.raises(SpeechevalError, match="faulty must give each hypothesis its tokens"):
        transcribe(
            load_model(tiny_parakeet), {"u": babble(1)}, decoding=Fixed(lambda _: TextOnly())
        )


def test_the_scenario_decides_what_the_recognizer_hears(tiny_parakeet):
    class Backwards(extend.Scenario):
        def run(self, batches, feed):
            for batch in batches:
                clock = extend.StageClock(feed.device)
                waveforms = [feed.load(chunk)[::-1] for chunk in batch.chunks]
                pending = feed.recognizer.upload(batch, waveforms, feed.device, clock)(clock)
                texts = [hypothesis.text for hypothesis in pending.finish()]
                yield extend.BatchResult(extend.BatchTiming(batch, 0, 0, clock.take()), texts, {})

    model, audio = load_model(tiny_parakeet), babble(2)
    backwards = transcribe(model, {"u": audio}, scenario=Backwards())
    assert backwards == transcribe(model, {"u": audio[::-1]}) != transcribe(model, {"u": audio})


class OneHotEncoder(torch.nn.Module):
    """Marks the first three frames with the tokens 0, 1 and 0."""

    def forward(self, features, lengths):
        frames = torch.zeros(len(features), 3, features.shape[2])
        frames[:, [0, 1, 0], [0, 1, 2]] = 1
        return frames, lengths


class LastTokenPredictor(torch.nn.Module):
    def forward(self, tokens, hidden, cell):
        return torch.eye(3)[tokens.long()].transpose(1, 2), hidden, cell


class NoRepeatJoint(torch.nn.Module):
    """Prefers the frame's token, unless it was the last to be emitted. Token 2 is the blank."""

    def forward(self, frame, prediction):
        logits = 2 * (frame - prediction)[:, :, 0]
        logits[:, 2] = 1
        return logits[:, None, None]


def test_a_transducer_family_needs_only_the_public_names():
    vocabulary = extend.fit_vocabulary(["\u2581a", "b", "<blk>"], 3, blank="last")
    spec = extend.ModelSpec(
        extend.PRESETS["nemo"], vocabulary, extend.LengthRule(), search=extend.SearchRules()
    )
    modules = {"encoder": OneHotEncoder, "predictor": LastTokenPredictor, "joint": NoRepeatJoint}
    sizes = extend.TransducerSizes(joint=3, layers=1, hidden=1, cell=1)
    networks = extend.transducer_networks("mine", spec, sizes, load=lambda name: modules[name]())
    model = extend.Transducer("mine", "mine", spec, networks)
    assert recognize(model, {"u": babble(0.5, 0)}, Greedy())["u"].text == "ab a"


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (f"{alias.name}." for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}." for alias in node.names)


def test_only_architectures_and_loaders_import_a_specific_architecture():
    package, importers = ROOT / "speecheval", set()
    for file in package.rglob("*.py"):
        if any(name.startswith(tuple(ARCHITECTURES)) for name in imported_names(file)):
            parts = file.relative_to(package).parts
            importers.add(parts[0] if parts[0] in ("architectures", "loaders") else "/".join(parts))
    # extend.py only passes names on to the user.
    assert importers == {"architectures", "loaders", "extend.py"}
