//! A host with a loop in each kind of trouble, for the tests of whatever must show it.

use harness::{Host, Postgres, Scene};

use crate::support::{Api, TOKEN, version};

/// Each loop, and the condition that it comes to have.
pub const TROUBLES: [(&str, &str); 9] = [
    ("dead", "gave-up"),
    ("failing", "failing"),
    ("flaps", "flapping"),
    ("greedy", "throttled"),
    ("late", "missed-runs"),
    ("nosy", "denied"),
    ("on-trial", "probation"),
    ("rejected", "reload-rejected"),
    ("relapsed", "rolled-back"),
];

/// Its clock is in 2040.
pub fn troubled_host(scene: &Scene, postgres: &Postgres) -> (Host, Api) {
    let long = "a-very-long-name-of-a-loop-that-reconciles-the-invoices-of-the-region-of";
    let toml = format!(
        "throttle-window = '200ms'\n[defaults]\nplugin = PUPPET\nwait-time = '1h'\n\
         [loops.dead]\nargs = ['retry the API answered 503']\nmax-failures = 1\n\
         [loops.failing]\nargs = ['log <img src=x>', 'panic <b>bold</b>']\nmax-failures = 0\nwait-time = '1s'\nrecord = 'kept'\n\
         [loops.fine]\n\
         [loops.flaps]\nargs = ['%2 retry the lock is taken']\nwait-time = '100ms'\nwait-time-after-fail = 0\n\
         [loops.greedy]\nargs = ['sql.quiet select pg_sleep(0.05)']\npostgres = '{}'\ndb-time-budget = '10ms'\nconcurrency = 4\nwait-time = 0\n\
         [loops.late]\nargs = ['sleep 2500']\nschedule = '* * * * * *'\n\
         [loops.nosy]\nargs = ['try http.get http://127.0.0.1:1/']\n\
         [loops.on-trial]\nplugin = 'on-trial.wasm'\n[loops.rejected]\nplugin = 'rejected.wasm'\n\
         [loops.relapsed]\nplugin = 'relapsed.wasm'\nmax-failures = 1\n[loops.{long}-1]\n[loops.{long}-2]\n",
        postgres.url()
    );
    let replaced =
        [("on-trial", version("v2", "")), ("rejected", b"junk".to_vec()), ("relapsed", version("v2", "unreachable"))];
    replaced.iter().for_each(|(name, _)| scene.write(&format!("{name}.wasm"), version("v1", "")));
    let invocation = scene.loops("--listen 127.0.0.1:0", &toml).env("WASM_ITERATE_ADMIN_TOKEN", TOKEN);
    let mut host = invocation.with_clock("@2040-01-02 02:30:00").start();
    let api = Api::of(&mut host);
    for (name, code) in replaced {
        api.until(name, "waiting");
        harness::eventually("a success", || api.get(&format!("/api/loops/{name}"))["last_success"].as_str().map(drop));
        scene.write(&format!("{name}.wasm"), code);
        api.post(&format!("/api/loops/{name}/reload"));
    }
    api.post("/api/loops/relapsed/trigger");
    for (name, kind) in TROUBLES {
        harness::eventually(kind, || {
            (api.get(&format!("/api/loops/{name}"))["conditions"][0]["kind"] == kind).then_some(())
        });
    }
    (host, api)
}
