import pickle
from functools import partial

import pytest

from speecheval.errors import RequestError
from speecheval.execution.sealed import sealed
from tests.support.jobs import job_of


def test_a_sealed_task_pickles_without_its_secrets_and_runs_with_them():
    job = job_of("runtime.provider_options.password=918273645", "runtime.provider_options.token=zq")
    with sealed([partial(vars, job)]) as (task,):
        pickled = pickle.dumps(task)
        assert pickle.loads(pickled)() == vars(job)
    assert b"zq" not in pickled
    assert (918273645).to_bytes(4, "little") not in pickled
    with pytest.raises(RequestError, match="secrets did not reach it"):
        pickle.loads(pickled)()
