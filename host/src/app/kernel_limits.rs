//! The kernel's limits on a process.

use anyhow::ensure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::{LoopConfig, Size};

/// Memory mappings of one pooled instance, and of the rest of the host.
const MAPPINGS_PER_LANE: u64 = 6;
const HOST_MAPPINGS: u64 = 2000;
const HOST_FILES: u64 = 32;
/// Address space of one compact instance with its stack, and of the rest of the host.
const SPACE_PER_LANE: u64 = 20 << 20;
const HOST_SPACE: u64 = 512 << 20;

/// Refuses loops that could not all run at once, rather than let them fail later.
pub fn check(loops: &[LoopConfig]) -> anyhow::Result<()> {
    let lanes = u64::from(LoopConfig::total_lanes(loops));
    let limit = std::fs::read_to_string("/proc/sys/vm/max_map_count")
        .ok()
        .and_then(|text| text.trim().parse().ok())
        .unwrap_or(u64::MAX);
    let needed = lanes * MAPPINGS_PER_LANE + HOST_MAPPINGS;
    ensure!(
        needed <= limit,
        "{lanes} lanes need about {needed} memory mappings, and the kernel allows {limit}; run `sysctl \
         vm.max_map_count={}`, or use fewer lanes",
        2 * needed
    );

    let limit = getrlimit(Resource::As).current.unwrap_or(u64::MAX);
    let needed = lanes * SPACE_PER_LANE + HOST_SPACE;
    ensure!(
        needed <= limit,
        "{lanes} lanes need about {} of address space, and the limit is {}; raise `ulimit -v` (LimitAS in systemd), \
         or use fewer lanes",
        Size(needed),
        Size(limit)
    );

    let files = |LoopConfig { settings, .. }: &LoopConfig| {
        let endpoints = settings.allow_http.len() + settings.allow_tcp.len() + settings.allow_tls.len();
        let connects = settings.postgres.is_some() || endpoints > 0;
        u64::from(settings.lanes()) * (settings.dir.len() as u64 + u64::from(connects))
    };
    let (needed, limit) = (loops.iter().map(files).sum::<u64>() + HOST_FILES, raise_file_limit());
    ensure!(
        needed <= limit,
        "these loops need at least {needed} open files, and the limit is {limit}; raise `ulimit -Hn` (LimitNOFILE in \
         systemd), or use fewer lanes"
    );
    Ok(())
}

/// The usual soft limit of 1,024 is for the sake of `select`, which nothing here uses.
fn raise_file_limit() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let _keep_the_old_limit = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
