//! What a failure's reason, exit code and last words say of where the fault lies.

use std::sync::LazyLock;

use regex::Regex;
use training_api::printed::gist;

use crate::model::{Failure, Reason};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// SIGILL, SIGBUS, SIGKILL and SIGSEGV. The others are sent by people or by programs that give up.
const CRASHES: [i32; 4] = [132, 135, 137, 139];
/// The words of GPUs, their drivers, network cards and disks, and torchrun's for those four signals.
static HARDWARE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(?i)uncorrectable|ECC error|\\bXid\\b|fallen off the bus|GPU is lost|NVLink error|unspecified launch failure\
         |CUDA error: (unknown error|system not yet|CUDA-capable)|CUDA unknown error|No (CUDA|HIP) GPUs are available\
         |driver initialization failed|CUDA_ERROR_(NO_DEVICE|UNKNOWN|SYSTEM_NOT_READY)|(initialize|Failed to init) NVML\
         |ncclUnhandledCudaError|ibv_[a-z_]+ failed|HW Exception|Input/output error\
         |killed by signal (4|7|9|11)\\b|exitcode +: -(4|7|9|11)\\b",
    )
});
/// Python's for a typo or a missing module or file, and those of pip, argparse and the shell.
static MISTAKE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "^(Syntax|Indentation|Tab|Name|UnboundLocal|Import|ModuleNotFound|Attribute|Type|FileNotFound)Error\\b\
         |^ERROR: (No matching distribution|Could not open requirements|Invalid requirement|ResolutionImpossible)\
         |: error: (unrecognized|the following|argument)|not used by the HfArgumentParser\
         |can't open file|No module named|not found$",
    )
});
/// pip reports an index that it cannot reach as a package that does not exist.
static NETWORK: LazyLock<Regex> = LazyLock::new(|| pattern("Retrying|Connection|timed out"));

/// Whether the node may well have caused it. An ordinary exception or exit code would have come on any node.
pub(crate) fn points_at_node(failure: &Failure) -> bool {
    match &failure.reason {
        Reason::Error => {
            failure.exit_code.is_some_and(|code| CRASHES.contains(&code))
                || HARDWARE.is_match(&failure.message)
        }
        Reason::Stalled | Reason::NotAdmittedByKubelet => true,
        Reason::StartError => failure.message.contains("nvidia"),
        Reason::Preempting => false,
        reason => reason.is_kubelets_disruption(),
    }
}

/// Whether only an edit of the program or its command can cure it.
pub(crate) fn is_mistake(failure: &Failure) -> bool {
    let cannot_run = matches!(failure.exit_code, Some(126 | 127));
    failure.reason == Reason::Error
        && (cannot_run || MISTAKE.is_match(gist(&failure.message)))
        && !NETWORK.is_match(&failure.message)
        && !points_at_node(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failure_is_the_nodes_a_mistake_or_neither() {
        let (node, mistake, neither) = ((true, false), (false, true), (false, false));
        for (reason, code, message, expected) in [
            ("Error", 137, "", node),
            ("Error", 139, "rank 3 was killed by signal 11", node),
            ("Error", 1, "step 3\ntorchrun: rank 1 was killed by signal 9", node),
            ("Error", 1, "[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered", node),
            ("Error", 1, "RuntimeError: No CUDA GPUs are available", node),
            ("Error", 134, "NVRM: Xid (PCI:0000:07:00): 79, GPU has fallen off the bus.", node),
            ("Error", 1, "ImportError: libtorch.so: cannot read file data: Input/output error", node),
            ("Evicted", 137, "The node was low on resource: ephemeral-storage", node),
            ("Stalled", 0, "rank 3 is held in the kernel", node),
            (
                "Error",
                1,
                "  File \"a.py\", line 1\n[rank0]: ModuleNotFoundError: No module named 'peft'",
                mistake,
            ),
            ("Error", 1, "SyntaxError: '(' was never closed\n…\nmpirun gave up", mistake),
            ("Error", 2, "usage: a.py\na.py: error: unrecognized arguments: --lrr", mistake),
            ("Error", 1, "ERROR: No matching distribution found for pefft", mistake),
            ("Error", 127, "", mistake),
            (
                "Error",
                1,
                "WARNING: Retrying (Retry(total=0))\nERROR: No matching distribution found for peft",
                neither,
            ),
            ("Error", 1, "TypeError: no\n\nDuring handling\n\nOSError: 503 Server Error", neither),
            ("Error", 1, "ValueError: the loss is not a number", neither),
            ("Error", 1, "torch.OutOfMemoryError: CUDA out of memory", neither),
            ("Error", 1, "RuntimeError: CUDA error: an illegal memory access was encountered", neither),
            ("Error", 143, "", neither),
            ("Error", 134, "", neither),
            ("OOMKilled", 137, "", neither),
            ("PodDeleted", 137, "", neither),
            ("Preempting", 137, "", neither),
            ("EvictionByEvictionAPI", 137, "", neither),
        ] {
            let failure = Failure {
                reason: reason.into(),
                exit_code: Some(code),
                message: message.into(),
                ..Failure::default()
            };
            assert_eq!(
                (points_at_node(&failure), is_mistake(&failure)),
                expected,
                "{reason} {code} {message}"
            );
        }
    }
}
