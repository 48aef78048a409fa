"""`fetch`: download what an evaluation needs, so that it can run with no network."""

from speecheval.config.arguments import Arguments
from speecheval.config.components import build_source, feature_choice
from speecheval.config.spec import JobSpec
from speecheval.config.suite import expand_suite
from speecheval.io.cache import cache_root, hub_cache_dir


def main(arguments: Arguments) -> int:
    # Accept any evaluation's overrides, even those that are only for a sweep.
    request = JobSpec.compose(arguments, "fetch", in_sweep=True)
    for job in expand_suite(request) if request.suite else [request]:
        source, reader = build_source(job.model), job.data.build()
        rows = sum(1 for _ in reader.read())
        model = source.load(feature_choice(job.features))
        name = job.data.get("test_set") or job.data.name
        print(f"{model.path} and {name} ({rows:,} rows) now need no network.")
    print(f"Cache          {cache_root()}\nHub downloads  {hub_cache_dir()}")
    return 0
