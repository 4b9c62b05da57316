//! Requests, queries and commits from a guest, one in each iteration, beside the same from native Rust.

use harness::{Postgres, Web};

use crate::measure::{against, in_turns, per_iteration, row, runtime, scene, timed, wall_time};

const CALLS: u32 = 5000;
const COMMITS: u32 = 1000;

pub fn run() {
    let (scene, web, postgres) = (scene(), Web::start(), Postgres::start());
    let guest = |count, flags: &str, command: &str| {
        per_iteration(count, |n| scene.puppet(&format!("--log-level warn --max-iterations {n} {flags}"), &[command]))
    };

    let [ours, native] = in_turns([
        &|| guest(CALLS, &format!("--allow-http {}", web.url), &format!("http.quiet {}/", web.url)),
        &|| native_requests(web.url.clone()),
    ]);
    against("a small HTTP request", ours, "reqwest", native);

    let [ours, native] =
        in_turns([&|| guest(CALLS, &format!("--postgres {}", postgres.url()), "sql.quiet select 1"), &|| {
            native_queries(postgres.url())
        }]);
    against("a small query", ours, "tokio-postgres", native);

    let together = || {
        let loops: String = (0..64).map(|index| format!("[loops.l{index}]\n")).collect();
        let toml = format!(
            "[defaults]\nplugin = PUPPET\nwait-time = 0\nmax-iterations = 500\nargs = ['state.set k {{i}}']\n{loops}"
        );
        wall_time(scene.loops("--log-level warn", &toml)) / (64.0 * 500.0)
    };
    let [write, update, bare, together] = in_turns([
        &|| guest(COMMITS, "", "state.set k {i}"),
        &|| guest(COMMITS, "", "state.bump n"),
        &|| bare_commits(&scene.path("bare.db")),
        &together,
    ]);
    against("a state commit", write, "a durable SQLite transaction", bare);
    against("a state read and commit", update, "the same", bare);
    row(
        "64 loops committing together",
        format!("{:.0} commits a second", 1.0 / together),
        format!("{:.1}× the rate of that transaction", bare / together),
    );
}

/// Times calls made from a task, as a service would make them.
fn in_task(calls: impl Future<Output = ()> + Send + 'static) -> f64 {
    let runtime = runtime();
    timed(|| runtime.block_on(runtime.spawn(calls)).unwrap()) / f64::from(CALLS)
}

fn native_requests(url: String) -> f64 {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    in_task(async move {
        for _ in 0..CALLS {
            client.get(&url).send().await.unwrap().text().await.unwrap();
        }
    })
}

fn native_queries(url: String) -> f64 {
    in_task(async move {
        let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        for _ in 0..CALLS {
            client.query_typed("select 1", &[]).await.unwrap();
        }
    })
}

fn bare_commits(path: &std::path::Path) -> f64 {
    let connection = rusqlite::Connection::open(path).unwrap();
    connection.execute_batch("pragma journal_mode = wal; pragma synchronous = full; create table if not exists t (k text primary key, v)").unwrap();
    let mut upsert =
        connection.prepare("insert into t values ('k', ?) on conflict do update set v = excluded.v").unwrap();
    let mut commit = |times| (0..times).for_each(|value| assert_eq!(upsert.execute([value]), Ok(1)));
    // Until the write-ahead log has its full size, each sync also has to grow the file.
    commit(2 * COMMITS);
    timed(|| commit(COMMITS)) / f64::from(COMMITS)
}
