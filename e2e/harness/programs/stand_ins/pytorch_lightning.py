import os
import signal
import subprocess
import sys
import threading
import time

import torch
import torch.distributed as dist

LightningModule = Callback = object


class Trainer:
    def __init__(self, devices, num_nodes, callbacks, **_):
        self.devices, self.size, self.callbacks = devices, devices * num_nodes, callbacks
        self.received_sigterm = False

    def _start_other_ranks(self):
        os.environ["LOCAL_RANK"] = "0"
        command = [sys.executable, os.path.abspath(sys.argv[0])]
        others = [subprocess.Popen(command, env=os.environ | {"LOCAL_RANK": str(it)}) for it in range(1, self.devices)]

        def observe():
            while not any(other.poll() for other in others):
                time.sleep(1)
            for pid in (*(other.pid for other in others if other.returncode is None), os.getpid()):
                os.kill(pid, signal.SIGKILL)

        threading.Thread(target=observe, daemon=True).start()
        return others

    def fit(self, model, batches):
        others = [] if "LOCAL_RANK" in os.environ else self._start_other_ranks()
        model.global_rank = int(os.environ.get("NODE_RANK", 0)) * self.devices + int(os.environ["LOCAL_RANK"])
        dist.init_process_group("gloo", rank=model.global_rank, world_size=self.size)
        optimizer, signals = model.configure_optimizers(), []

        def pass_on(number, _):
            assert not signals, "a second signal would hang the real handler"
            signals.append(number)
            time.sleep(0.05)
            for other in others:
                other.send_signal(number)

        signal.signal(signal.SIGTERM, pass_on)
        for index, batch in enumerate(batches):
            model.training_step(batch, index)
            optimizer.step()
            dist.all_reduce(told := torch.tensor([len(signals[:1])]))
            if told.item() == self.size:
                self.received_sigterm = True
                self.callbacks[0].on_exception(self, model, SystemExit())
                sys.exit()
