FROM debian:stable-slim
# The keys come in a volume that belongs to root, and each job has hosts that nobody has seen before.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openmpi-bin python3-mpi4py openssh-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 mpi \
    && printf 'Port 2222\nStrictModes no\nPidFile none\n' >/etc/ssh/sshd_config \
    && printf 'Port 2222\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n' >/etc/ssh/ssh_config
