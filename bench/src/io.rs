//! Requests, queries and commits from a guest, beside the same from native Rust and from a guest of bare Wasmtime.

use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;

use harness::{Postgres, Scene, Web};
use tokio::sync::oneshot;
use tokio_postgres::Client;

use crate::cost::Cost;
use crate::floor::Floor;
use crate::measure::{in_turns, loop_tables, row, scene, wall_time};

const FLOOR: &str = "the floor: the same guest in bare Wasmtime";
const CALLS: u32 = 5000;
const COMMITS: u32 = 1000;
/// Of 64 KiB each.
const DOWNLOAD_CHUNKS: usize = 1526;

pub fn http() {
    let (scene, web) = (scene(), Web::start());
    for (what, count, verb, path) in [
        ("a small HTTP request", CALLS, "quiet", "/".to_owned()),
        ("a 100 MB download", 5, "download", format!("/zeros/{DOWNLOAD_CHUNKS}")),
        ("a 1 GB download", 1, "download", format!("/zeros/{}", 10 * DOWNLOAD_CHUNKS)),
    ] {
        let (url, flags) = (format!("{}{path}", web.url), format!("--allow-http {}", web.url));
        let (command, native) = (format!("http.{verb} {url}"), || native_requests(count, &url));
        let floor = Floor::new(&harness::guest("puppet"), &command).unwrap();
        let [ours, bare, native] =
            in_turns([&|| guest(&scene, count, &flags, &command), &|| floor.cost(count, async { None }), &native]);
        ours.against(what, "reqwest", native);
        bare.against(FLOOR, "the same", native);
    }
}

pub fn postgres() {
    let (scene, postgres) = (scene(), Postgres::start());
    let (url, flags) = (postgres.url(), format!("--postgres {}", postgres.url()));
    postgres.connect().run("create table t as select n as id, 'name ' || n as name, n * 1.5::float8 as score from generate_series(1, 100000) n");
    let compare = |what: &str, count, command: &str, native: &dyn Fn() -> Cost| {
        let floor = Floor::new(&harness::guest("puppet"), command).unwrap();
        let bare = || floor.cost(count, async { Some(connect(&url).await) });
        let [ours, bare, native] = in_turns([&|| guest(&scene, count, &flags, command), &bare, native]);
        ours.against(what, "tokio-postgres", native);
        bare.against(FLOOR, "the same", native);
    };

    for (what, count, sql) in [
        ("a small query", CALLS, "select 1"),
        ("a result of 10,000 rows", 100, "select * from t limit 10000"),
        ("a result of 100,000 rows", 10, "select * from t"),
    ] {
        let native = || {
            native_statements(count, &url, move |client| async move {
                for row in client.query_typed(sql, &[]).await.unwrap().iter().filter(|row| row.len() == 3) {
                    black_box::<(i32, String, f64)>((row.get(0), row.get(1), row.get(2)));
                }
            })
        };
        compare(what, count, &format!("sql.quiet {sql}"), &native);
    }

    for (how, verb) in [("one after another", "commit"), ("started together", "commit-together")] {
        let native = || {
            native_statements(CALLS / 2, &url, move |client| async move {
                let statement = || async { drop(client.query_typed("select 1", &[]).await.unwrap()) };
                // This is what its `Transaction` sends.
                client.batch_execute("begin").await.unwrap();
                if verb == "commit" {
                    (statement().await, statement().await, statement().await)
                } else {
                    tokio::join!(statement(), statement(), statement())
                };
                client.batch_execute("commit").await.unwrap();
            })
        };
        let command = format!("sql.{verb} select 1;select 1;select 1");
        compare(&format!("a transaction of three statements, {how}"), CALLS / 2, &command, &native);
    }
}

pub fn state() {
    let scene = scene();
    let [write, update, bare, elsewhere] = in_turns([
        &|| guest(&scene, COMMITS, "", "state.set k {i}"),
        &|| guest(&scene, COMMITS, "", "state.bump n"),
        &|| bare_commits(&scene.path("bare.db")),
        &|| commits_on_another_thread(&scene.path("elsewhere.db")),
    ]);
    write.against("a state commit", "a durable SQLite transaction", bare);
    update.against("a state read and commit", "the same", bare);
    elsewhere.against("the floor: that transaction, awaited from another thread", "the same", bare);

    let loops = loop_tables(64);
    let toml = format!(
        "[defaults]\nplugin = PUPPET\nwait-time = 0\nmax-iterations = 500\nargs = ['state.set k {{i}}']\n{loops}"
    );
    let [together] = in_turns([&|| wall_time(scene.loops("--log-level warn", &toml)) / (64.0 * 500.0)]);
    row(
        "64 loops committing together",
        format!("{:.0} commits a second", 1.0 / together),
        format!("{:.1}× the rate of that transaction", bare.wall / together),
    );
}

fn guest(scene: &Scene, count: u32, flags: &str, command: &str) -> Cost {
    Cost::of_iteration(count, |n| scene.puppet(&format!("--log-level warn --max-iterations {n} {flags}"), &[command]))
}

fn native_requests(count: u32, url: &str) -> Cost {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let make_calls = |count| {
        let (client, url) = (client.clone(), url.to_owned());
        async move {
            for _ in 0..count {
                let mut response = client.get(&url).send().await.unwrap();
                while response.chunk().await.unwrap().is_some() {}
            }
        }
    };
    Cost::of_native(count, async { make_calls })
}

fn native_statements<Work>(count: u32, url: &str, work: impl Fn(Arc<Client>) -> Work + Copy + Send + 'static) -> Cost
where
    Work: Future<Output = ()> + Send,
{
    Cost::of_native(count, async {
        let client = connect(url).await;
        move |count| {
            let client = client.clone();
            async move {
                for _ in 0..count {
                    work(client.clone()).await;
                }
            }
        }
    })
}

async fn connect(url: &str) -> Arc<Client> {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    Arc::new(client)
}

fn bare_commits(path: &Path) -> Cost {
    let commit = committer(path);
    Cost::of_blocking(COMMITS, || (0..COMMITS).for_each(&commit))
}

/// A lane cannot sync a file itself, since a stalled disk would then hold up its deadlines.
fn commits_on_another_thread(path: &Path) -> Cost {
    let (commit, (requests, requested)) = (committer(path), std::sync::mpsc::channel::<(u32, oneshot::Sender<()>)>());
    std::thread::spawn(move || {
        for (value, done) in requested {
            commit(value);
            done.send(()).unwrap();
        }
    });
    let make_calls = move |count| {
        let requests = requests.clone();
        async move {
            for value in 0..count {
                let (done, is_done) = oneshot::channel();
                requests.send((value, done)).unwrap();
                is_done.await.unwrap();
            }
        }
    };
    Cost::of_native(COMMITS, async { make_calls })
}

fn committer(path: &Path) -> impl Fn(u32) + Send + use<> {
    let connection = rusqlite::Connection::open(path).unwrap();
    connection.execute_batch("pragma journal_mode = wal; pragma synchronous = full; create table if not exists t (k text primary key, v)").unwrap();
    let commit = move |value| {
        let upsert =
            connection.prepare_cached("insert into t values ('k', ?) on conflict do update set v = excluded.v");
        assert_eq!(upsert.unwrap().execute([value]), Ok(1));
    };
    // Until the write-ahead log has its full size, each sync also has to grow the file.
    (0..2 * COMMITS).for_each(&commit);
    commit
}
