# TRANSITION: config.components.Components, and its evaluator().
from functools import cached_property
from typing import Any

from speecheval.config.components import Components
from speecheval.config.job import as_spec
from speecheval.evaluation.evaluator import Evaluator


class Session:
    def __init__(self, job: Any) -> None:
        self.components = Components(as_spec(job))
        self.options, self.scoring = self.components.job, self.components.job.scoring()

    @property
    def target(self) -> Any:
        return self.components.target()

    @property
    def model(self) -> Any:
        return self.components.model()

    @cached_property
    def evaluator(self) -> Any:
        parts = self.components
        return Evaluator(self.model, parts.backend, self.target, parts.padding, self.options)

    def close(self) -> None:
        if "evaluator" in vars(self):
            self.evaluator.close()
