"""A plain PyTorch loop that prints nothing, with a helper process."""

import multiprocessing
import os
import time

import drill
import torch
import torch.distributed as dist


def main():
    # `accelerate launch` gives a single process no group to join.
    is_distributed = os.environ["WORLD_SIZE"] != "1"
    if is_distributed:
        dist.init_process_group("gloo")
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
    multiprocessing.get_context("fork").Process(target=time.sleep, args=[1e6], daemon=True).start()
    drill.listen_for_sigterm()

    def count(number):
        optimizer.step()
        total = torch.tensor([number])
        if is_distributed:
            dist.all_reduce(total)
        return total.item()

    place = (dist.get_rank(), dist.get_world_size()) if is_distributed else (0, 1)
    drill.train(*place, count, prints="PRINTS" in os.environ)


if __name__ == "__main__":
    main()
