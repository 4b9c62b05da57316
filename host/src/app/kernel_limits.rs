//! The kernel's limits on a process.

use anyhow::ensure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::{LoopConfig, Size};
use crate::plugin::HostLanes;

/// Memory mappings of one pooled instance, and of the rest of the host.
const MAPPINGS_PER_LANE: u64 = 6;
const HOST_MAPPINGS: u64 = 2000;
const HOST_FILES: u64 = 32;
/// Address space of one compact instance with its stack, and of the rest of the host.
const SPACE_PER_LANE: u64 = 20 << 20;
const HOST_SPACE: u64 = 512 << 20;
/// Lanes that take turns can fill one plugin's pool while they overflow another's, so each turn needs the room of more.
const LANES_PER_TURN: f64 = 2.25;
/// The part of all the room that their turns get.
const SHARE_OF_TURNS: f64 = 0.5;

/// Finds room for the loops' instances. It refuses loops that could not all run, rather than let them fail later.
pub fn check(loops: &[LoopConfig]) -> anyhow::Result<HostLanes> {
    let mappings = std::fs::read_to_string("/proc/sys/vm/max_map_count")
        .ok()
        .and_then(|text| text.trim().parse().ok())
        .unwrap_or(u64::MAX);
    let space = getrlimit(Resource::As).current.unwrap_or(u64::MAX);
    let room = (mappings.saturating_sub(HOST_MAPPINGS) / MAPPINGS_PER_LANE)
        .min(space.saturating_sub(HOST_SPACE) / SPACE_PER_LANE);

    let mut host = HostLanes::of(loops.iter().map(|one| &one.settings));
    let mut lanes = u64::from(host.live());
    let turns = (room as f64 * SHARE_OF_TURNS / LANES_PER_TURN) as u32;
    let in_turns = u64::from(host.all.kept) + (f64::from(turns) * LANES_PER_TURN) as u64;
    if lanes > room && turns > 0 && in_turns < lanes {
        host.fresh_at_once = Some(turns);
        lanes = in_turns;
    }

    let fewer = "use fewer lanes, or give more loops instance = \"fresh\"";
    let needed = lanes * MAPPINGS_PER_LANE + HOST_MAPPINGS;
    ensure!(
        needed <= mappings,
        "{lanes} lanes need about {needed} memory mappings, and the kernel allows {mappings}; run `sysctl \
         vm.max_map_count={}`, {fewer}",
        2 * needed
    );
    let needed = lanes * SPACE_PER_LANE + HOST_SPACE;
    ensure!(
        needed <= space,
        "{lanes} lanes need about {} of address space, and the limit is {}; raise `ulimit -v` (LimitAS in systemd), {fewer}",
        Size(needed),
        Size(space)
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
    Ok(host)
}

/// The usual soft limit of 1,024 is for the sake of `select`, which nothing here uses.
fn raise_file_limit() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let _keep_the_old_limit = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
