"""`fetch`: download what an evaluation needs, so that it can run with no network."""

from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config
from speecheval.config.job import Job
from speecheval.config.objects import build, feature_choice
from speecheval.config.suite import expand_suite
from speecheval.io.cache import cache_root, hub_cache_dir


def main(arguments: Arguments) -> int:
    job = Job(load_config("fetch", arguments), arguments.typed)
    for each in expand_suite("fetch", arguments, job) if job.config["suite"] else [job]:
        config = each.config
        source, reader = build(config["model"], "model"), build(config["data"], "data")
        rows = sum(1 for _ in reader.read())
        model = source.load(feature_choice(config["features"]))
        name = config["data"].get("test_set") or config["data"]["name"]
        print(f"{model.path} and {name} ({rows:,} rows) now need no network.")
    print(f"Cache          {cache_root()}\nHub downloads  {hub_cache_dir()}")
    return 0
