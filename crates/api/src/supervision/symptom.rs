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
const OWN_WORDS: [(&str, Symptom); 14] = [
    ("collective operation timeout", Timeout),
    ("due to a collective timeout", Timeout),
    ("failed to pass monitoredBarrier", Timeout),
    ("RendezvousTimeoutError", Timeout),
    ("RendezvousClosedError", LostPeer),
    ("RendezvousConnectionError", LostPeer),
    ("Connection closed by peer", LostPeer),
    ("connectFullMesh failed", LostPeer),
    ("NCCL communicator was aborted", LostPeer),
    ("retrieving ncclUniqueId", LostPeer),
    ("ncclRemoteError", LostPeer),
    ("Collective ops is aborted", LostPeer),
    ("Ring scatter reduce failed", LostPeer),
    ("Ring allgather failed", LostPeer),
];

/// Any network client may say these. They are compared in lower case.
const COMMON_WORDS: [(&str, Symptom); 17] = [
    ("timed out waiting", Timeout),
    ("wait timeout after", Timeout),
    ("socket timeout", Timeout),
    ("waiting for clients", Timeout),
    ("barrier timed out", Timeout),
    ("client socket has timed out", Timeout),
    ("client socket has failed to connect", LostPeer),
    ("connection reset by", LostPeer),
    ("connection refused", LostPeer),
    ("connection was likely closed", LostPeer),
    ("failed to recv, got 0 bytes", LostPeer),
    ("remote process exited", LostPeer),
    ("broken pipe", LostPeer),
    ("socket closed", LostPeer),
    ("failed to connect to all addresses", LostPeer),
    ("coordinationserviceerror", LostPeer),
    ("poll hung up on", LostPeer),
];

/// In an exception's type or message, in lower case.
const LIBRARY_NAMES: [&str; 9] = [
    "gloo",
    "nccl",
    "c10d",
    "tcpstore",
    "torch.distributed.dist",
    "/job:",
    "coordination",
    "collective",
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
                "UnavailableError: failed to connect to all addresses /job:worker/task:1",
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
}
