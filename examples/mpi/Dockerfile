# Open MPI needs no SSH server here: the launcher reaches the Workers through the Kubernetes API.
FROM debian:stable-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openmpi-bin python3-mpi4py \
    && rm -rf /var/lib/apt/lists/*
