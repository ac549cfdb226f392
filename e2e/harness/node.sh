#!/bin/bash
# The first process of a node, in mount, PID, UTS, IPC and network namespaces of its own.
#   node.sh NAME FOLDER CGROUP KUBELET KUBE_PROXY
# FOLDER holds the configuration that node.py wrote.
set -euo pipefail
name=$1 folder=$2 cgroup=$3 kubelet=$4 kube_proxy=$5

hostname "$name"

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  mkdir "/sys/fs/cgroup/$cgroup"
else
  for hierarchy in /sys/fs/cgroup/*/; do
    mkdir -p "$hierarchy$cgroup"
  done
  for setting in cpuset.cpus cpuset.mems; do
    cat "/sys/fs/cgroup/cpuset/$setting" >"/sys/fs/cgroup/cpuset/$cgroup/$setting"
  done
fi

# The kubelet changes these for the whole machine, so it gets copies.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
  copy=$folder/${setting//\//.}
  cat "/proc/sys/$setting" >"$copy"
  mount --bind "$copy" "/proc/sys/$setting"
done

mount -t tmpfs tmpfs /run
for directory in lib log; do
  mkdir -p "$folder/var/$directory"
  mount --bind "$folder/var/$directory" "/var/$directory"
done
mount --make-rshared /

containerd --config "$folder/containerd.toml" &
until [ -S "$folder/containerd.sock" ]; do sleep 0.1; done
"$kubelet" --config "$folder/kubelet.json" --kubeconfig "$KUBECONFIG" --node-ip "$NODE_ADDRESS" &
"$kube_proxy" --kubeconfig "$KUBECONFIG" --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0 \
  --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 &
wait
