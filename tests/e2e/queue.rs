//! The queue's SQL, through `queue-worker` and through a consumer whose jobs misbehave.

use std::collections::HashMap;

use harness::{Host, Invocation, Postgres, Scene, Sql, Web, guest};

use crate::support::scene;

pub const SCHEMA: &str = include_str!("../../plugins/queue-worker/schema.sql");
const LEFT: &str = "select count(*) from jobs where dead_at is null";

fn queue() -> (Scene, Postgres, Sql) {
    let postgres = Postgres::start();
    let sql = postgres.connect();
    sql.run(SCHEMA);
    (scene(), postgres, sql)
}

fn worker(scene: &Scene, url: &str, web: &Web, flags: &str) -> Invocation {
    let grants = format!("--postgres {url} --allow-http {0} --env URL={0}/size --wake-on postgres:jobs", web.url);
    scene.run(guest("queue-worker"), &format!("{grants} --wait-time 20ms {flags}"))
}

/// Its jobs are commands of the puppet.
fn consumer(scene: &Scene, postgres: &Postgres, flags: &str, batch_and_lease: &str) -> Host {
    let flags = format!("--postgres {} --wait-time 20ms --max-failures 0 {flags}", postgres.url());
    scene.puppet(&flags, &[&format!("jobs.consume {batch_and_lease}")]).start()
}

fn add_commands(sql: &Sql, commands: &str) {
    sql.run(&format!("insert into jobs (payload, max_attempts) select to_jsonb(unnest('{{{commands}}}'::text[])), 2"));
}

#[test]
fn an_older_table_upgrades_with_its_rows_which_are_each_delivered_once() {
    let (scene, postgres, web) = (scene(), Postgres::start(), Web::start());
    let sql = postgres.connect();
    sql.run(include_str!("../released/jobs.sql"));
    sql.run("insert into jobs (payload, attempts) select to_jsonb(n), n from generate_series(1, 100) as n");
    sql.run("update jobs set attempts = 0 where id <= 30");
    worker(&scene, &postgres.url(), &web, "--max-iterations 1").exits(1).mentions("run the queue's SQL file");
    sql.run(SCHEMA);
    sql.run(SCHEMA);
    assert_eq!(sql.run("select count(*) from jobs where max_attempts = attempts + 25"), "100");

    web.answer("/size", 500, &[], "");
    let host = worker(&scene, &postgres.url(), &web, "--concurrency 3").start();
    sql.until("select count(*) from jobs", "0");
    host.drain().mentions("the webhook answered 500").omits("iteration-failure");
    let mut delivered: Vec<_> = web.requests().into_iter().skip(1).map(|hit| hit.body).collect();
    delivered.sort();
    assert!(delivered.len() == 100 && delivered.windows(2).all(|pair| pair[0] != pair[1]));
}

#[test]
fn an_insert_starts_its_job_once_committed_and_due_and_a_key_keeps_out_twins() {
    let ((scene, postgres, sql), web) = (queue(), Web::start());
    let mut host = worker(&scene, &postgres.url(), &web, "--wait-time 1h").start();
    host.logs("iteration-success");
    sql.run("begin; insert into jobs (payload) values ('1'); rollback");
    sql.run("insert into jobs (payload, queue) values ('2', 'other')");
    sql.run("insert into jobs (payload, run_at) values ('3', now() + '1 hour')");
    sql.run("insert into jobs (payload, key) values ('4', 'k'), ('5', 'k') on conflict do nothing");
    sql.until("select string_agg(payload::text, '' order by id) from jobs", "23");
    host.drain();
    assert_eq!(web.requests().into_iter().map(|hit| hit.body).collect::<Vec<_>>(), ["4"]);
}

#[test]
fn a_slow_job_holds_no_transaction_and_outlasts_its_lease() {
    let (scene, postgres, sql) = queue();
    sql.run("alter system set idle_in_transaction_session_timeout = '500ms'");
    sql.run("select pg_reload_conf()");
    // It holds the only connection of its pool.
    add_commands(&sql, "sql.quiet select pg_sleep(5)");
    let hosts = [(); 2].map(|()| consumer(&scene, &postgres, "--postgres-pool-size 1", "1 2000"));
    sql.until("select count(*) from jobs where lease is not null", "1");
    let lease = sql.run("select lease from jobs");
    harness::eventually("it is done under its first lease", || {
        assert_eq!(sql.run(&format!("select count(*) from jobs where lease is distinct from {lease}")), "0");
        (sql.run(LEFT) == "0").then_some(())
    });
    for host in hosts {
        host.drain().omits("iteration-failure");
    }
}

#[test]
fn a_job_that_hangs_or_crashes_uses_up_only_its_own_attempts() {
    let (scene, postgres, sql) = queue();
    sql.run(
        "create table done (like jobs); create rule keep as on delete to jobs do also insert into done select old.*",
    );
    add_commands(&sql, "say a,panic boom,say b,spin,retry no,fatal never,say c");
    let host = consumer(&scene, &postgres, "--watchdog 1s", "10 1000");
    sql.until(LEFT, "0");
    host.drain();
    let listed =
        |table| sql.run(&format!("select string_agg(payload #>> '{{}}' || attempts, ',' order by id) from {table}"));
    assert_eq!(listed("done"), "say a0,say b0,say c0");
    assert_eq!(listed("jobs"), "panic boom2,spin2,retry no2,fatal never1");
    assert!(sql.run("select last_error from jobs order by id limit 1").contains("hung or crashed"));
}

#[test]
fn a_job_that_was_lost_joins_no_batch_and_dead_ones_can_be_revived() {
    let (_scene, _postgres, sql) = queue();
    let lease = || sql.run("select count(*) from lease_jobs('default', 10, 1000)");
    sql.run("insert into jobs (payload, key) values ('1', 'k')");
    assert_eq!(lease(), "1");
    sql.run("update jobs set run_at = now()");
    assert_eq!(lease(), "0");
    sql.run("insert into jobs (payload) values ('2'), ('3'); update jobs set run_at = now()");
    assert_eq!([lease(), lease()], ["1", "2"]);

    sql.run("update jobs set dead_at = now(); insert into jobs (payload, key) values ('4', 'k')");
    sql.run(include_str!("../../docs/queue.md").rsplit("```").nth(1).unwrap().trim_start_matches("sql"));
    assert_eq!(sql.run("select string_agg(payload::text, '') from jobs where dead_at is not null"), "1");
}

#[test]
fn no_payload_blocks_the_queue() {
    let ((scene, postgres, sql), web) = (queue(), Web::start());
    let sizes = "array[34000000] || array_fill(4000000, array[10]) || array[20000000, 1]";
    sql.run(&format!("insert into jobs (payload) select to_jsonb(repeat('x', unnest({sizes})))"));
    let host = worker(&scene, &postgres.url(), &web, "").start();
    sql.until(LEFT, "0");
    host.drain().omits("iteration-failure");
    assert_eq!(web.requests().len(), 12);
    assert!(sql.run("select last_error from jobs").contains("33 MB"));
}

#[test]
fn works_behind_a_pooler() {
    let ((scene, postgres, sql), web) = (queue(), Web::start());
    sql.run("insert into jobs (payload) select '1' from generate_series(1, 200)");
    let bouncer = postgres.bouncer();
    let host = worker(&scene, &bouncer.url, &web, "--concurrency 4").start();
    sql.until(LEFT, "0");
    host.drain();
    assert_eq!(web.requests().len(), 200);
}

#[test]
fn jobs_on_three_hosts_that_are_killed_at_random_are_all_delivered() {
    const JOBS: usize = 100_000;
    const IN_FLIGHT: usize = 2 * 50;
    let ((scene, postgres, sql), web) = (queue(), Web::start());
    sql.run(&format!("insert into jobs (payload) select to_jsonb(generate_series(1, {JOBS}))"));
    let start = || {
        worker(&scene, &postgres.url(), &web, "--concurrency 2 --env BATCH=50 --env LEASE=5 --log-level warn").start()
    };
    let (mut hosts, mut dice) = (vec![start(), start(), start()], fastrand::Rng::with_seed(1));
    let (mut deliveries, mut kills) = (HashMap::<_, usize>::new(), 0);
    while deliveries.len() < JOBS {
        *deliveries.entry(web.hit("/size").body.to_vec()).or_default() += 1;
        if dice.u32(..5000) == 0 {
            hosts.swap_remove(dice.usize(..3)).kill();
            hosts.push(start());
            kills += 1;
        }
    }
    sql.until("select count(*) from jobs", "0");
    let repeats = deliveries.values().sum::<usize>() + web.requests().len() - JOBS;
    println!("{kills} kills, {repeats} repeats");
    assert!(kills > 10 && repeats <= kills * IN_FLIGHT, "{kills} kills, {repeats} repeats");
}
