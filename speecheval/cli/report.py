"""`report`: tables, plots and a page, from the run folders."""

from speecheval.bench.table import bench_table
from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config
from speecheval.config.objects import checked, open_store
from speecheval.execution.retime import RetimeKeys
from speecheval.report.criteria import CriteriaKeys
from speecheval.report.selection import ReportRequest, make_report


def main(arguments: Arguments) -> int:
    config = load_config("report", arguments)
    request, store = checked(ReportRequest, config), open_store(config)
    criteria, retimer = checked(CriteriaKeys, config).read(), checked(RetimeKeys, config).retimer()
    files = make_report(store, request, criteria, retimer, bench_table(store.dir))
    tables = [str(files[name]) for name in ("table.md", "bench.md") if name in files]
    print("\n".join([*tables, f"Open {store.dir / 'report' / 'index.html'}"]))
    return 0
