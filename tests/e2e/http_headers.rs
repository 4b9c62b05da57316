//! `http-headers`

use harness::Web;

use crate::support::{TOKEN, listening, scene};

#[test]
fn a_token_reaches_only_its_origin_rotates_and_shows_nowhere() {
    let (scene, web, other) = (scene(), Web::start(), Web::start());
    scene.write("token", "\u{feff}Bearer hunter2\r\n");
    let with_login = web.url.replace("//", "//plugin:own@");
    let toml = format!(
        "[loops.a]\nplugin = PUPPET\nwait-time = '10ms'\nallow-http = ['{0}', '{1}']\n\
         args = ['http.quiet {with_login}/a', 'http.quiet {1}/b']\n\
         http-headers = {{ '{0}' = {{ Authorization = {{ file = 'token' }}, X-Team = 'hunter3' }} }}",
        web.url, other.url
    );
    let (host, api) = listening(&scene, "--log-level trace", &toml);
    let hit = web.hit("/a");
    assert_eq!(hit.headers.get_all("authorization").iter().collect::<Vec<_>>(), ["Bearer hunter2"]);
    assert_eq!(hit.headers["x-team"], "hunter3");
    assert!(!format!("{:?}", other.hit("/b").headers).contains("hunter"));

    scene.write("token", "Bearer hunter4\n");
    while web.hit("/a").headers["authorization"] != "Bearer hunter4" {}
    assert!(!format!("{}{}", api.get("/api/loops/a"), api.open("/metrics").1).contains("hunter"));
    host.drain().omits("hunter").omits(TOKEN).omits("iteration-failure");
    scene.command("check loops.toml --verbose").exits(0).mentions("authorization for http").omits("hunter");
}

#[test]
fn a_flag_takes_a_variable_and_mistakes_are_named() {
    let (scene, web) = (scene(), Web::start());
    let run = |header: &str| {
        let flags = format!("--allow-http {} --max-iterations 1", web.url);
        let script = ["--http-headers", header, "--", &format!("http.quiet {}/", web.url)];
        scene.run(harness::guest("puppet"), &flags).args(&script).env("KEY", "hunter2").env("BAD", "hunter2\nx: y")
    };
    run(&format!("{} X-Key=env:KEY", web.url)).exits(0);
    assert_eq!(web.hit("/").headers["x-key"], "hunter2");
    for (header, why) in [
        ("https://example.com X-Key=hunter2".into(), "add it to allow-http"),
        (format!("{} Host=hunter2", web.url), "cannot be set"),
        (format!("{} X-Key=env:BAD", web.url), "one line"),
        (format!("{} X-Key: hunter2", web.url), "ORIGIN NAME=VALUE"),
    ] {
        run(&header).exits(2).mentions(why).omits("hunter2");
    }
}
