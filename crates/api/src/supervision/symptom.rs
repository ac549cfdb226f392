//! Tells an exception that another rank caused from a rank's own error.
//!
//! Words alone mislead: a download and a collective can both end in "Connection reset by peer". So common words
//! count only if the exception's type, its message or its innermost frame belongs to a library of collectives.

/// What a rank shows when the fault is a peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// The peer has gone.
    LostPeer,
    /// The peer may be alive, and did not come in time.
    Timeout,
}

use Symptom::*;

/// Only a library of collectives says these.
const OWN_WORDS: &[(&str, Symptom)] = &[
    // PyTorch, ProcessGroupNCCL.cpp.
    ("collective operation timeout", Timeout),
    ("due to a collective timeout", Timeout),
    // PyTorch, ProcessGroupGloo.cpp.
    ("failed to pass monitoredBarrier", Timeout),
    ("timed out in monitoredBarrier", Timeout),
    ("successfully reached monitoredBarrier, but", Timeout),
    ("connectFullMesh failed", LostPeer),
    // PyTorch, distributed_c10d.py.
    ("Timed out initializing process group", Timeout),
    // PyTorch, elastic/rendezvous/api.py.
    ("RendezvousTimeoutError", Timeout),
    ("RendezvousClosedError", LostPeer),
    ("RendezvousConnectionError", LostPeer),
    // PyTorch, NCCLUtils.cpp.
    ("NCCL timeout in: ", Timeout),
    ("NCCL communicator was aborted", LostPeer),
    ("ncclRemoteError", LostPeer),
    // NCCL, proxy.cc. It comes as an ncclInternalError.
    ("Socket recv failed while polling for opId", LostPeer),
    // Gloo, transport/tcp/unbound_buffer.cc.
    ("Application timeout caused pair closure", Timeout),
    // XLA, coordination_service.cc and coordination_service_agent.cc.
    ("GetKeyValue() timed out", Timeout),
    ("unhealthy (stopped sending heartbeats)", LostPeer),
    // TensorFlow, base_collective_executor.cc and collective_all_reduce_strategy.py.
    ("Collective has timed out", Timeout),
    ("cluster check alive failed", LostPeer),
    // Horovod, common.h.
    ("Horovod has been shut down", LostPeer),
];

/// These count only from a library of collectives, and are compared in lower case. The first match decides, so
/// timeouts come before the words that may wrap one.
const COMMON_WORDS: &[(&str, Symptom)] = &[
    // Gloo, transport/tcp/unbound_buffer.cc; PyTorch, elastic/utils/store.py.
    ("timed out waiting", Timeout),
    // PyTorch, TCPStore.cpp and socket.cpp.
    ("wait timeout after", Timeout),
    ("socket timeout", Timeout),
    ("waiting for clients", Timeout),
    ("client socket has timed out", Timeout),
    // XLA, coordination_service.cc.
    ("barrier timed out", Timeout),
    // XGBoost, poll_utils.h.
    ("poll timeout:", Timeout),
    // PyTorch, socket.cpp, Utils.hpp and ProcessGroupNCCL.cpp.
    ("client socket has failed to connect", LostPeer),
    ("connection was likely closed", LostPeer),
    ("failed to recv, got 0 bytes", LostPeer),
    ("retrieving nccluniqueid", LostPeer),
    // NCCL, init.cc and misc/socket.cc. Old versions give the second as an ncclInternalError or ncclSystemError.
    ("remote process exited", LostPeer),
    ("connection closed by remote peer", LostPeer),
    // Gloo, transport/tcp/pair.cc. gRPC says the last too.
    ("connection closed by peer", LostPeer),
    ("socket unexpectedly closed", LostPeer),
    ("socket closed", LostPeer),
    // The C library's `strerror`, which all of them quote. Paddle's tcp_utils.h has the first as well.
    ("connection reset by", LostPeer),
    ("connection refused", LostPeer),
    ("broken pipe", LostPeer),
    // gRPC, under TensorFlow and JAX.
    ("failed to connect to all addresses", LostPeer),
    // XLA, the payload of its coordination service's errors.
    ("coordinationserviceerror", LostPeer),
    // XGBoost, poll_utils.h, allreduce.cc and allgather.cc.
    ("poll hung up on", LostPeer),
    ("ring scatter reduce failed", LostPeer),
    ("ring allgather failed", LostPeer),
    ("ring allgatherv failed", LostPeer),
];

/// In an exception's type or message, in lower case.
const LIBRARY_NAMES: &[&str] = &[
    "gloo",
    "nccl",
    "c10d",
    "tcpstore",
    "torch.distributed.dist",
    // TensorFlow names a "/job:" in the errors of local operations too, such as reading a data set.
    "remote target /job:",
    // This wraps a rank's own error as readily as a peer's.
    "collective ops is aborted",
    "coordinationservice",
    "coordination service",
    "xgboosterror",
];

/// In the file of its innermost frame.
const LIBRARY_FILES: [&str; 7] = [
    "/torch/distributed/distributed_c10d.py",
    "/torch/distributed/rendezvous.py",
    "/torch/distributed/elastic/",
    "/torch/distributed/utils.py",
    "/torch/nn/parallel/",
    "/paddle/distributed/",
    "/jax/_src/distributed.py",
];

impl Symptom {
    /// `traceback` is one exception as Python prints it, or any part of that.
    pub fn of(traceback: &str) -> Option<Symptom> {
        let (frames, message): (Vec<&str>, Vec<&str>) =
            traceback.lines().partition(|line| line.starts_with("  "));
        let message = message.join("\n");
        let lower = message.to_lowercase();
        let innermost = frames.iter().rfind(|line| line.trim_start().starts_with("File \""));
        let is_of_library = LIBRARY_NAMES.iter().any(|name| lower.contains(name))
            || innermost.is_some_and(|frame| LIBRARY_FILES.iter().any(|file| frame.contains(file)));
        let own = OWN_WORDS.iter().find(|(words, _)| message.contains(words));
        let common = || COMMON_WORDS.iter().find(|(words, _)| is_of_library && lower.contains(words));
        own.or_else(common).map(|(_, symptom)| *symptom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_decides_and_not_the_words_alone() {
        let c10d = "/env/torch/distributed/distributed_c10d.py";
        for (file, exception, expected) in [
            ("/code/a.py", "ValueError: the loss is not a number", None),
            ("/lib/socket.py", "ConnectionResetError: [Errno 104] Connection reset by peer", None),
            (
                "/env/urllib3/a.py",
                "urllib3.exceptions.ProtocolError: BrokenPipeError(32, 'Broken pipe')",
                None,
            ),
            ("/env/fsspec/a.py", "torch.distributed.checkpoint.api.CheckpointException: Broken pipe", None),
            ("/code/a.py", "TimeoutError: Timed out waiting for the data server", None),
            (c10d, "torch.distributed.DistNetworkError: The server socket has failed to listen", None),
            (
                c10d,
                "torch.distributed.DistBackendError: NCCL error\nncclUnhandledCudaError: out of memory",
                None,
            ),
            (c10d, "RuntimeError: Connection reset by peer", Some(LostPeer)),
            (
                "/env/torch/autograd/graph.py",
                "RuntimeError: [gloo/pair.cc:1] Read error: Connection reset by peer",
                Some(LostPeer),
            ),
            ("/code/a.py", "torch.distributed.DistNetworkError: failed to recv, got 0 bytes", Some(LostPeer)),
            (c10d, "RuntimeError: Gloo connectFullMesh failed with [pair.cc:144] no error", Some(LostPeer)),
            (
                c10d,
                "DistBackendError: [1] is setting up NCCL communicator and retrieving ncclUniqueId",
                Some(LostPeer),
            ),
            (
                "/env/rdzv.py",
                "torch.distributed.elastic.rendezvous.api.RendezvousClosedError",
                Some(LostPeer),
            ),
            (
                "/env/tf.py",
                "UnavailableError: failed to connect to all addresses from remote target /job:worker/task:1",
                Some(LostPeer),
            ),
            (
                "/env/rdzv.py",
                "torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError",
                Some(Timeout),
            ),
            (c10d, "torch.distributed.DistStoreError: wait timeout after 600000ms, keys: /a", Some(Timeout)),
            (c10d, "RuntimeError: Socket Timeout", Some(Timeout)),
            (
                "/code/a.py",
                "torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients.",
                Some(Timeout),
            ),
            (
                c10d,
                "RuntimeError: [Rank 0]: Ranks 1 failed to pass monitoredBarrier in 2000 ms",
                Some(Timeout),
            ),
            (
                "/code/a.py",
                "RuntimeError: [gloo/unbound_buffer.cc:81] Timed out waiting 5000ms for recv",
                Some(Timeout),
            ),
        ] {
            let outer =
                format!("  File \"{c10d}\", line 1, in record\n    raise Error('Connection closed by peer')");
            let traceback = format!("{outer}\n  File \"{file}\", line 2, in f\n{exception}\n");
            assert_eq!(Symptom::of(&traceback), expected, "{exception}");
        }
    }

    #[test]
    fn whole_messages_of_a_lost_peer() {
        for message in [
            "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1275, remote \
             process exited or there was a network error, NCCL version 2.21.5\nncclRemoteError: A \
             call failed possibly due to a network error or a remote process exiting prematurely.",
            "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1275, internal \
             error, NCCL version 2.14.3\nncclInternalError: Internal check failed.\nLast error:\nNet \
             : Connection closed by remote peer owl-1<50260>",
            "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1275, internal \
             error, NCCL version 2.14.3\nncclInternalError: Internal check failed.\nLast error:\n\
             Socket recv failed while polling for opId=0x7f00",
            "torch.distributed.DistBackendError: NCCL communicator was aborted on rank 2. ",
            "torch.distributed.DistBackendError: [3] is setting up NCCL communicator and retrieving \
             ncclUniqueId from [0] via c10d key-value store by key '0', but store->get('0') got \
             error: Connection reset by peer",
            "RuntimeError: [gloo/transport/tcp/pair.cc:561] Connection closed by peer \
             [10.0.0.1]:29380",
            "RuntimeError: [gloo/transport/tcp/pair.cc:900] Socket unexpectedly closed \
             [10.0.0.1]:29380",
            "jax.errors.JaxRuntimeError: UNAVAILABLE: The following tasks are unhealthy (stopped \
             sending heartbeats):\n/job:jax_worker/task:1",
            "tensorflow.python.framework.errors_impl.UnavailableError: Collective ops is aborted by: \
             cluster check alive failed, /job:worker/replica:0/task:1 is down",
            "tensorflow.python.framework.errors_impl.UnavailableError: Socket closed\nAdditional \
             GRPC error information from remote target /job:ps/replica:0/task:0:",
            "tensorflow.python.framework.errors_impl.UnknownError: Horovod has been shut down. This \
             was caused by an exception on one of the ranks",
            "xgboost.core.XGBoostError: [10:00:00] /workspace/src/collective/result.cc:78:\n- \
             [allgather.cc:120]: Ring AllgatherV failed, current iterataion:0",
        ] {
            assert_eq!(Symptom::of(message), Some(LostPeer), "{message}");
        }
    }

    #[test]
    fn whole_messages_of_a_timeout() {
        for message in [
            "torch.distributed.DistBackendError: [3] is setting up NCCL communicator and retrieving \
             ncclUniqueId from [0] via c10d key-value store by key '0', but store->get('0') got \
             error: wait timeout after 600000ms, keys: /0",
            "torch.distributed.DistBackendError: [3] is setting up NCCL communicator and retrieving \
             ncclUniqueId from [0] via c10d key-value store by key '0', but store->get('0') got \
             error: Socket Timeout",
            "torch.distributed.DistBackendError: NCCL communicator was aborted on rank 2.  Original \
             reason for failure was: [Rank 2] Watchdog caught collective operation timeout: \
             WorkNCCL(SeqNum=42)",
            "torch.distributed.DistBackendError: NCCL timeout in: NCCLUtils.cpp:180",
            "RuntimeError: Application timeout caused pair closure",
            "RuntimeError: Rank 1 successfully reached monitoredBarrier, but received errors while \
             waiting for send/recv from rank 0.",
            "RuntimeError: Rank 0 timed out in monitoredBarrier after 2000 ms.",
            "torch.distributed.DistStoreError: Timed out initializing process group in store based \
             barrier on rank 1",
            "jax.errors.JaxRuntimeError: DEADLINE_EXCEEDED: GetKeyValue() timed out with key: \
             cpu:local_topology/cpu/1 and duration: 2m",
            "tensorflow.python.framework.errors_impl.DeadlineExceededError: Collective ops is \
             aborted by: Collective has timed out during execution.",
            "xgboost.core.XGBoostError: [10:00:00] /workspace/src/collective/result.cc:78:\n- \
             [allreduce.cc:150]: Ring scatter reduce failed, current iteration:0\n- \
             [poll_utils.h:170]: Poll timeout:1800 seconds.",
        ] {
            assert_eq!(Symptom::of(message), Some(Timeout), "{message}");
        }
    }

    #[test]
    fn whole_messages_of_a_first_cause() {
        for message in [
            "ConnectionResetError: Connection closed by peer",
            "requests.exceptions.ConnectionError: HTTPConnectionPool(host='data', port=80): Max \
             retries exceeded with url: /collective/7.tar ([Errno 111] Connection refused)",
            "OSError: cannot read s3://robots/coordination/7.tar: Connection reset by peer",
            "tensorflow.python.framework.errors_impl.UnknownError: {{function_node \
             __wrapped__IteratorGetNext_output_types_2_device_/job:worker/replica:0/task:0/device:CPU:0}} \
             ConnectionResetError: [Errno 104] Connection reset by peer",
            "tensorflow.python.framework.errors_impl.UnknownError: Collective ops is aborted by: \
             Error invoking NCCL: unhandled cuda error",
            "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1275, invalid \
             usage, NCCL version 2.21.5\nncclInvalidUsage: This usually reflects invalid usage of \
             NCCL library.",
            "RuntimeError: DataLoader timed out after 60 seconds",
        ] {
            assert_eq!(Symptom::of(message), None, "{message}");
        }
    }
}
