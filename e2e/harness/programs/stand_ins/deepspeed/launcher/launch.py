import os
import subprocess
import sys
import time

count, ranks = int(os.environ["PET_NPROC_PER_NODE"]), []
for local in range(count):
    env = os.environ | {"RANK": str(int(os.environ["RANK"]) * count + local), "LOCAL_RANK": str(local)}
    ranks.append(subprocess.Popen([sys.executable, "-u", sys.argv[1], f"--local_rank={local}"], env=env))
while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
    time.sleep(1)
for rank in ranks:
    rank.kill()
sys.exit(next(filter(None, codes), 0))
