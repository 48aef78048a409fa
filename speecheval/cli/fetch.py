"""`fetch`: download what an evaluation needs, so that it can run with no network."""

from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config
from speecheval.config.objects import build, feature_choice
from speecheval.io.cache import cache_root, hub_cache_dir


def main(arguments: Arguments) -> int:
    config = load_config("fetch", arguments)
    source, reader = build(config["model"], "model"), build(config["data"], "data")
    rows = sum(1 for _ in reader.read())
    model = source.load(feature_choice(config["features"]))
    print(f"{model.path} and {config['data']['name']} ({rows:,} rows) now need no network.")
    print(f"Cache          {cache_root()}\nHub downloads  {hub_cache_dir()}")
    return 0
