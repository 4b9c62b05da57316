//! libFuzzer's entry to the parsers that this project wrote. `make fuzz` builds and runs it.

use std::path::Path;

use crate::config::{DirGrant, Endpoint, Origin};
use crate::policy::schedule::Schedule;
use crate::postgres::{Column, Reply, Target};

/// # Safety
/// `data` points to `size` readable bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: libFuzzer keeps the promise above, with a pointer that is never null.
    if let [parser, input @ ..] = unsafe { std::slice::from_raw_parts(data, size) } {
        parse(*parser, input, &String::from_utf8_lossy(input));
    }
    0
}

fn parse(parser: u8, bytes: &[u8], text: &str) {
    /// Scalars and arrays whose text form is decoded.
    const TYPES: [u32; 8] = [17, 1114, 1184, 1001, 1009, 1016, 1022, 1185];
    match parser {
        // `listen` would look its value up in DNS.
        b't' if !text.contains("listen") => {
            drop(crate::config::file::parse(text, Path::new("/nonexistent/loops.toml"), &[], &|_| Vec::new()))
        }
        b'c' => {
            drop(crate::scenario::ScenarioFile::parse(text, Path::new("s.toml")).map(|file| file.scenario.to_text()))
        }
        b'g' => drop((text.parse::<Origin>(), text.parse::<Endpoint>(), text.parse::<DirGrant>())),
        b's' => drop(text.parse::<Schedule>()),
        b'r' => drop(crate::fleet::redis::validate_url(&text.into())),
        b'p' => drop(Target::parse(text, &Default::default())),
        b'v' => {
            let columns = TYPES.map(|type_oid| Column { name: String::new(), type_oid }).into();
            let mut reply = Reply { columns, ..Reply::default() };
            TYPES.iter().for_each(|_| reply.rows.push_cell(Some(bytes)));
            reply.rows.end_row();
            drop(crate::capability::decode_rows(reply));
        }
        _ => {}
    }
}
