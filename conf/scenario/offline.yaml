name: offline
_target_: speecheval.evaluation.scenarios.offline.Offline
