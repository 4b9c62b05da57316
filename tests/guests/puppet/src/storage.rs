//! Commands on state and files.

use std::fs;
use std::time::Duration;

use wasm_iterate_sdk::state;

use crate::{Step, say, split, unknown};

pub fn state(verb: &str, operand: &str) -> Step {
    let (key, rest) = split(operand);
    match verb {
        "get" => {
            return say(state::get(key)?.map_or("none".into(), String::from_utf8_lossy_owned));
        }
        "keys" => return say(state::keys(key, None, u32::MAX)?.join(" ")),
        "set" => state::set(key, rest)?,
        "fill" => state::set(key, vec![b'x'; rest.parse()?])?,
        "scan" => (0..key.parse::<u32>()?).try_for_each(|key| state::get(&key.to_string()).map(drop))?,
        "delete" => state::delete(key)?,
        "checkpoint" => state::checkpoint()?,
        "bump" => {
            let count = state::get_json::<u64>(key)?.unwrap_or(0) + 1;
            state::set_json(key, &count)?;
        }
        _ => return unknown(verb),
    }
    Ok(None)
}

pub fn file(verb: &str, operand: &str) -> Step {
    let (path, rest) = split(operand);
    match verb {
        "read" => return say(fs::read_to_string(path)?),
        "write" => fs::write(path, rest)?,
        "resize" => fs::File::options().write(true).open(path)?.set_len(rest.parse()?)?,
        "link" => fs::hard_link(path, rest)?,
        "move" => fs::rename(path, rest)?,
        "list" => {
            for entry in fs::read_dir(path)? {
                let (entry, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
                println!("{entry:?} {:?}", metadata.is_file().then(|| (metadata.len(), metadata.modified().ok())));
            }
        }
        "leak" => std::mem::forget(fs::File::open(path)?),
        // Lets a test decide when an iteration goes on.
        "await" => {
            while !fs::exists(path)? {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        _ => return unknown(verb),
    }
    Ok(None)
}
