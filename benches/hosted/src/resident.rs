//! The process's resident memory, on systems that have Linux's `/proc`.

/// The KiB after `label` in the process's status.
fn status(label: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let (_, rest) = status.split_once(label)?;
    rest.split_whitespace().next()?.parse().ok()
}

/// The most that has been resident.
pub fn peak_kib() -> Option<u64> {
    status("VmHWM:")
}

/// What is resident now.
pub fn kib() -> Option<u64> {
    status("VmRSS:")
}
