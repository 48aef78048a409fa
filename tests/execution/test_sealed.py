import pickle
from functools import partial

import pytest

from speecheval.config.job import Job
from speecheval.errors import RequestError
from speecheval.execution.sealed import sealed


def test_a_sealed_task_pickles_without_its_secrets_and_runs_with_them():
    job = Job({"model": {"password": 918273645, "token": "zq"}}, ["+model.token=zq"])
    with sealed([partial(vars, job)]) as (task,):
        pickled = pickle.dumps(task)
        assert pickle.loads(pickled)() == vars(job)
    assert b"zq" not in pickled
    assert (918273645).to_bytes(4, "little") not in pickled
    with pytest.raises(RequestError, match="secrets did not reach it"):
        pickle.loads(pickled)()
