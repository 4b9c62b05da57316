//! The status page, in real browsers. What is done there is in `tests/tools/page/cases.js`.

use harness::{Invocation, Postgres, Redis, Scene, Signal, repository};
use rustix::process::kill_process;

use crate::support::{Api, TOKEN, listening, scene};
use crate::troubles::troubled_host;

macro_rules! in_each_browser {
    ($($test:ident,)+) => {
        mod chromium {
            $(#[test] fn $test() { super::$test("chromium") })+
        }
        mod firefox {
            $(#[test] fn $test() { super::$test("firefox") })+
        }
    };
}

in_each_browser! {
    nothing_moves_under_the_pointer,
    it_says_how_the_host_is,
    it_shows_each_trouble,
    a_command_acts_once_and_answers_beside_its_button,
    signing_in_works_and_a_new_token_leaves_nothing,
    it_says_who_holds_a_singleton_and_a_run,
}

fn case(scene: &Scene, browser: &str, api: &Api, name: &str) -> Invocation {
    let script = format!("exec node {}/tests/tools/page/browser.js {name}", repository().display());
    scene.shell(&script).env("PAGE", format!("http://{}/", api.address)).env("TOKEN", TOKEN).env("BROWSER", browser)
}

/// Runs a case, and does what it asks for on the way.
#[track_caller]
fn browse(case: Invocation, mut obey: impl FnMut(&str)) {
    let mut browser = case.start();
    browser.process.patience *= 3;
    while let Some(wish) = browser.process.find(|line| line.strip_prefix("please ").map(str::to_owned)) {
        obey(&wish);
        browser.signal(Signal::USR2);
    }
    browser.exits(0);
}

fn nothing_moves_under_the_pointer(browser: &str) {
    let many: String = (0..300).map(|index| format!("[loops.l{index:03}]\n")).collect();
    let flaps =
        "[loops.l003-flaps]\nplugin = PUPPET\nargs = ['%2 retry no']\nwait-time = '300ms'\nwait-time-after-fail = 0";
    let scene = scene();
    let (host, api) = listening(&scene, "", &format!("[defaults]\nplugin = EMPTY\nwait-time = '1h'\n{many}{flaps}"));
    browse(case(&scene, browser, &api, "nothingMoves"), |_| {});
    let log = host.drain();
    assert_eq!(Vec::from_iter(log.all("paused").iter().map(|record| record.text("loop"))), ["l001"]);
}

fn it_says_how_the_host_is(browser: &str) {
    let (scene, mut redis) = (scene(), Redis::start());
    let toml = format!(
        "redis = '{}'\nlease = '2s'\ngraceful-shutdown-timeout = '1h'\n[defaults]\nplugin = PUPPET\n\
         [loops.busy]\nargs = ['sleep 3600000']\nwatchdog = '10m'\n[loops.limited]\nlimit = 1\nwait-time = '200ms'",
        redis.url()
    );
    let mut host =
        scene.loops("--listen 127.0.0.1:0 --cache-dir cold", &toml).env("WASM_ITERATE_ADMIN_TOKEN", TOKEN).start();
    let api = Api::of(&mut host);
    // With its compiler stopped, it stays loading.
    let compiler = harness::eventually("the compiler", || host.process.first_child());
    kill_process(compiler, Signal::STOP).unwrap();
    browse(case(&scene, browser, &api, "hostStates"), |wish| match wish {
        "finish loading" => kill_process(compiler, Signal::CONT).unwrap(),
        "halt Redis" => redis.halt(),
        "restart Redis" => redis.restart(),
        "freeze" => host.signal(Signal::STOP),
        "thaw" => host.signal(Signal::CONT),
        "drain" => host.signal(Signal::TERM),
        "kill" => host.signal(Signal::KILL),
        _ => panic!("{wish}"),
    });
}

fn it_shows_each_trouble(browser: &str) {
    let (scene, postgres) = (scene(), Postgres::start());
    let (_host, api) = troubled_host(&scene, &postgres);
    browse(case(&scene, browser, &api, "troubles"), |_| {});
}

fn a_command_acts_once_and_answers_beside_its_button(browser: &str) {
    let many: String = (0..60).map(|index| format!("[loops.l{index:02}]\n")).collect();
    let scene = scene();
    let toml = format!("[defaults]\nplugin = PUPPET\nwait-time = '1h'\n{many}[loops.zz-done]\nargs = ['done']");
    let (host, api) = listening(&scene, "", &toml);
    browse(case(&scene, browser, &api, "commands"), |_| {});
    let log = host.drain();
    assert_eq!(["paused", "resumed", "triggered"].map(|event| log.all(event).len()), [2, 0, 1]);
}

fn signing_in_works_and_a_new_token_leaves_nothing(browser: &str) {
    let (scene, toml) = (scene(), "[loops.only-loop]\nplugin = EMPTY");
    let (host, api) = listening(&scene, "", toml);
    let mut host = Some(host);
    browse(case(&scene, browser, &api, "signIn"), |_| {
        host.take().unwrap().drain();
        let again = scene.loops(&format!("--listen {}", api.address), toml).env("WASM_ITERATE_ADMIN_TOKEN", "another");
        host.insert(again.start()).logs("started");
    });
}

fn it_says_who_holds_a_singleton_and_a_run(browser: &str) {
    let (scene, redis, postgres) = (scene(), Redis::start(), Postgres::start());
    let loops = "lease = '4s'\n[defaults]\nplugin = PUPPET\n[loops.single]\nsingleton = true\n\
                 [loops.nightly]\nschedule = '* * * * * *'\nargs = ['until-stop']\nwatchdog = 0";
    for fleet in [format!("--redis {}", redis.url()), format!("--state-store {}", postgres.url())] {
        let (mut first, _) = listening(&scene, &fleet, loops);
        first.logs("run-started");
        let (_second, api) = listening(&scene, &format!("{fleet} --data-dir second"), loops);
        browse(case(&scene, browser, &api, "fleet").env("HOLDER", first.process.id().to_string()), |_| {});
    }
}
