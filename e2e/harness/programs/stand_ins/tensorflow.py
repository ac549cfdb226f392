import json
import os
import types

import group

_add_up, constant = group.add_up_in("/tensorflow/python/eager/execute.py"), int


class _Strategy:
    def __init__(self):
        config = json.loads(os.environ["TF_CONFIG"])
        self.cluster_resolver = types.SimpleNamespace(task_id=config["task"]["index"])
        self.num_replicas_in_sync = len(config["cluster"]["worker"])
        self._peers = group.join(self.cluster_resolver.task_id, self.num_replicas_in_sync)

    def run(self, function, arguments):
        return function(*arguments)

    def reduce(self, operation, number, axis):
        return _add_up(self._peers, self.cluster_resolver.task_id, number)


distribute = types.SimpleNamespace(MultiWorkerMirroredStrategy=_Strategy)
