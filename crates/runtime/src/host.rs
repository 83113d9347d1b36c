//! What the operating system tells of the processor and the memory.

use std::{env, fs, path::Path, thread};

use crate::settings::MAX_THREADS;

/// The cores that affinity and the cgroup quota allow.
pub fn default_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
}

/// The processor's name where the system tells it, and its architecture otherwise.
pub fn processor_name() -> String {
    linux_fact("/proc/cpuinfo", "model name").unwrap_or_else(|| env::consts::ARCH.into())
}

/// The machine's bytes of memory, which only Linux tells.
pub fn installed_memory() -> Option<u64> {
    Some(linux_fact("/proc/meminfo", "MemTotal")?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// The least of the machine's memory and its cgroups' limits.
pub(crate) fn usable_memory() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    groups.lines().filter_map(group_memory).chain(installed_memory()).min()
}

/// The least limit of a group and those around it. `line` is `id:controllers:path`, with no controllers in version 2.
fn group_memory(line: &str) -> Option<u64> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    let (mount, file) = match controllers {
        "" => ("/sys/fs/cgroup", "memory.max"),
        "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
        _ => return None,
    };
    let limit =
        |group: &Path| fs::read_to_string(format!("{mount}{}/{file}", group.display())).ok()?.trim().parse().ok();
    Path::new(path).ancestors().filter_map(limit).min()
}

/// The value in the first line of the form `key: value`.
fn linux_fact(path: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim() == key)?;
    Some(value.trim().into())
}
