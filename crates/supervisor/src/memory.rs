//! Whether the kernel has killed a process of this container for its memory.

/// The container's OOM kills. If a kill takes the whole container, as by default under cgroup v2, the kubelet reports
/// it instead.
pub(crate) fn kills_so_far() -> u64 {
    let files = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
    let text = files.into_iter().find_map(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}
