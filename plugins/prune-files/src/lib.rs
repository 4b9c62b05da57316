//! Deletes files that have not been modified for a while.
//!
//! | variable | default | meaning |
//! |---|---|---|
//! | `MAX_AGE` | required | such as `30d` or `12h` |
//! | `DIR` | `/data` | the folder, as `--dir HOST::/data::rw` grants it |
//! | `SUFFIX` | none | prune only names that end in this, such as `.log` |
//! | `DRY_RUN` | unset | unless empty, `0` or `false`, only say what would go |
//!
//! It goes into subfolders, and leaves folders and symbolic links alone.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs, io};

use jiff::{Span, SpanRelativeTo};
use wasm_iterate_sdk::{Context, Failure, Next, Result, handler, log, metrics};

struct Rule {
    older_than: SystemTime,
    suffix: String,
    dry_run: bool,
}

fn run(context: Context) -> Result {
    let max_age = env::var("MAX_AGE").ok().and_then(|text| parse_age(&text));
    let max_age = max_age.ok_or(Failure::fatal("set MAX_AGE to a duration, as in --env MAX_AGE=30d"))?;
    let rule = Rule {
        older_than: SystemTime::now().checked_sub(max_age).unwrap_or(SystemTime::UNIX_EPOCH),
        suffix: env::var("SUFFIX").unwrap_or_default(),
        dry_run: env::var("DRY_RUN").is_ok_and(|value| !matches!(value.as_str(), "" | "0" | "false")),
    };
    prune(context, env::var("DIR").unwrap_or("/data".into()).into(), &rule)
}
handler!(run);

fn parse_age(text: &str) -> Option<Duration> {
    text.trim().parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// One file that cannot be deleted fails the iteration, but only after the others have gone.
fn prune(context: Context, root: PathBuf, rule: &Rule) -> Result {
    if !root.is_dir() {
        return Err(Failure::fatal(format!(
            "there is no folder {0}; grant one with --dir HOST::{0}::rw",
            root.display()
        )));
    }
    let (mut pending, mut pruned, mut trouble) = (vec![root], 0, None);
    while let Some(path) = pending.pop().filter(|_| !context.stop_requested()) {
        context.touch_watchdog();
        match visit(&path, rule, &mut pending) {
            Ok(was_old) => pruned += u64::from(was_old),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => trouble = Some(format!("{}: {error} (is the folder granted with ::rw?)", path.display())),
        }
    }
    if pruned > 0 && !rule.dry_run {
        log::info!(files = pruned; "pruned");
        metrics::count("pruned_files", &[], pruned);
    }
    trouble.map_or(Ok(Next::Wait), |why| Err(Failure::retry(why)))
}

fn visit(path: &Path, rule: &Rule, pending: &mut Vec<PathBuf>) -> io::Result<bool> {
    let metadata = path.symlink_metadata()?;
    if metadata.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| entry.map(|entry| pending.push(entry.path())))?;
    }
    let is_old =
        metadata.is_file() && path.to_string_lossy().ends_with(&rule.suffix) && metadata.modified()? < rule.older_than;
    match (is_old, rule.dry_run) {
        (true, true) => println!("would delete {}", path.display()),
        (true, false) => fs::remove_file(path)?,
        (false, _) => {}
    }
    Ok(is_old)
}

#[cfg(test)]
mod tests {
    use wasm_iterate_sdk::testing::TestHost;

    use super::*;

    #[test]
    fn prunes_only_old_files_with_the_suffix() {
        let folder = tempfile::tempdir().unwrap();
        let older_than = SystemTime::now() - parse_age("1d").unwrap();
        for (name, modified) in
            [("old.log", SystemTime::UNIX_EPOCH), ("old.txt", SystemTime::UNIX_EPOCH), ("new.log", SystemTime::now())]
        {
            fs::File::create(folder.path().join(name)).unwrap().set_modified(modified).unwrap();
        }
        let rule = Rule { older_than, suffix: ".log".into(), dry_run: false };
        let mut host = TestHost::new();
        assert_eq!(host.iterate(|context| prune(context, folder.path().into(), &rule)), Ok(Next::Wait));
        assert_eq!(
            ["old.log", "old.txt", "new.log"].map(|name| folder.path().join(name).exists()),
            [false, true, true]
        );
        assert_eq!(host.metrics["pruned_files"], 1.0);
    }
}
