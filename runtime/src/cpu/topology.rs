//! Which processors are big or little, and which share a core.

use std::vec::Vec;
use std::{format, fs, io};

/// The processors that this thread may run on, best first, for [`super::PoolOptions::cores`]: one of
/// each core from the biggest to the smallest, and then their siblings. It needs Linux.
pub fn best_cores() -> io::Result<Vec<usize>> {
    ranked(|path| fs::read_to_string(path))
}

fn ranked(read: impl Fn(&str) -> io::Result<std::string::String>) -> io::Result<Vec<usize>> {
    let status = read("/proc/thread-self/status")?;
    let allowed = status.lines().find_map(|line| numbers(line.strip_prefix("Cpus_allowed_list:")?));
    let mut allowed =
        allowed.ok_or_else(|| io::Error::other("Linux lists no allowed processors"))?;
    let list = |cpu: usize, name: &str| {
        numbers(&read(&format!("/sys/devices/system/cpu/cpu{cpu}/{name}")).ok()?)
    };
    let all = allowed.clone();
    allowed.sort_by_cached_key(|&cpu| {
        let siblings = list(cpu, "topology/thread_siblings_list").unwrap_or_default();
        let earlier = siblings.iter().filter(|&other| *other < cpu && all.contains(other)).count();
        // Arm's boards state a capacity, and x86's only a clock rate.
        let sizes = ["cpu_capacity", "cpufreq/cpuinfo_max_freq"].map(|name| list(cpu, name));
        (earlier, core::cmp::Reverse(sizes))
    });
    Ok(allowed)
}

/// Those of a list such as `0-3,8`.
fn numbers(list: &str) -> Option<Vec<usize>> {
    let mut all = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        all.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn big_cores_come_before_little_ones_and_siblings_last() {
        // Two little cores, and three big ones of two threads. One thread is not allowed.
        let read = |path: &str| {
            let cpu =
                path.strip_prefix("/sys/devices/system/cpu/cpu").and_then(|it| it.split_once('/'));
            match cpu.map(|(cpu, name)| (cpu.parse::<usize>().unwrap(), name)) {
                None => Ok("Name:\tapp\nCpus_allowed_list:\t0-3,5-7\n".into()),
                Some((0..2, "cpufreq/cpuinfo_max_freq")) => Ok("3400000\n".into()),
                Some((_, "cpufreq/cpuinfo_max_freq")) => Ok("4900000\n".into()),
                Some((cpu @ 2.., "topology/thread_siblings_list")) => {
                    Ok(format!("{}-{}\n", cpu & !1, cpu | 1))
                }
                _ => Err(io::ErrorKind::NotFound.into()),
            }
        };
        assert_eq!(ranked(read).unwrap(), [2, 5, 6, 0, 1, 3, 7]);
    }
}
