//! What a fleet on Postgres must survive.

use harness::{Log, Postgres, peak};

use crate::fleet::{TIMED, all_go_on, drain, on, share_a_limit, start};
use crate::support::scene;

#[test]
fn the_limit_holds_through_a_restart_a_crash_and_a_time_without_writes() {
    let (scene, mut postgres) = (scene(), Postgres::start());
    let flags = format!("{} --limit 2 --concurrency 3 --max-failures 1", on(&postgres.url()));
    let mut hosts = start(2, || scene.puppet(&flags, &["clock enter {i}", "sleep 400", "clock leave {i}"]));
    all_go_on(&mut hosts);
    postgres.stop();
    postgres.resume();
    all_go_on(&mut hosts);
    postgres.halt();
    hosts[0].says("waiting for the fleet's Postgres");
    postgres.resume();
    all_go_on(&mut hosts);

    let sql = postgres.connect();
    let read_only = |value| {
        sql.run(&format!("alter system set default_transaction_read_only = {value}"));
        sql.run("select pg_reload_conf()");
    };
    read_only("on");
    hosts[0].says("read-only");
    read_only("off");
    all_go_on(&mut hosts);
    let logs = drain(hosts);
    assert_eq!(peak(&logs), 2);
    assert!(logs.iter().flat_map(Log::outcomes).all(|outcome| ["success", "lease-lost"].contains(&outcome)));
}

#[test]
fn ledgers_are_compressed_the_cheap_way() {
    let (scene, postgres) = (scene(), Postgres::start());
    scene.puppet(&format!("{} --limit 1", on(&postgres.url())), &["done"]).exits(0);
    let method = "select attcompression from pg_attribute where attname = 'ledger'";
    assert_eq!(postgres.connect().run(method), "l");
}

#[test]
fn the_limit_holds_through_the_promotion_of_a_replica_that_lags() {
    let mut primary = Postgres::start();
    let replica = primary.replica();
    let standby = replica.connect();
    let both = format!(",localhost:{}/postgres?target_session_attrs=read-write", replica.port);
    share_a_limit(
        &on(&primary.url().rsplit_once('/').map(|(start, _)| format!("{start}{both}")).unwrap()),
        |host| host,
        |hosts| {
            standby.until("select count(*) from pg_tables where tablename like 'wasm_iterate_fleet%'", "2");
            standby.run("alter system set primary_conninfo = ''");
            standby.run("select pg_reload_conf()");
            all_go_on(hosts);
            primary.halt();
            standby.run("select pg_promote()");
        },
    );
}

#[test]
fn works_behind_pgbouncer_in_transaction_mode() {
    let postgres = Postgres::start();
    share_a_limit(&on(&postgres.bouncer().url), |host| host, |hosts| drop(hosts[0].says("poll")));
}

#[test]
fn works_where_transactions_are_serializable() {
    let postgres = Postgres::start();
    postgres.connect().run("alter database postgres set default_transaction_isolation = serializable");
    share_a_limit(&on(&postgres.url()), |host| host, |hosts| (0..20).for_each(|_| all_go_on(hosts)));
}

#[test]
fn namespaces_are_separate_fleets() {
    let (scene, postgres) = (scene(), Postgres::start());
    let holding = |namespace| {
        let flags = format!("{} --singleton --namespace {namespace}", on(&postgres.url()));
        scene.puppet(&flags, &["say inside", "until-stop"]).start()
    };
    let mut hosts = [holding("a"), holding("b")];
    hosts.iter_mut().for_each(|host| drop(host.says("inside")));
}

#[test]
fn a_role_that_may_not_make_tables_runs_alone_and_says_so() {
    let (scene, postgres) = (scene(), Postgres::start());
    scene.command(&format!("state set puppet k v --state-store {}", postgres.url())).exits(0);
    postgres.connect().run(&format!(
        "create role modest login password '{}'; grant all on all tables in schema public to modest;
         revoke create on schema public from public",
        Postgres::PASSWORD
    ));
    let flags = format!("{} --limit 1 --max-iterations 3", on(&postgres.url().replace("//postgres", "//modest")));
    let log = scene.puppet(&flags, &TIMED).exits(0);
    assert_eq!(log.mentions("this process only").mentions("without the journal").outcomes(), ["success"; 3]);
}

#[test]
fn with_nothing_shared_a_singleton_says_that_it_covers_one_process() {
    scene().puppet("--singleton", &["done"]).exits(0).mentions("this process only");
}
