//! `allow-tls`

use harness::{Authority, Redis, Web};

use crate::support::scene;

/// With the port of its TLS.
pub fn redis() -> (Redis, Authority, u16) {
    let (authority, port) = (Authority::default(), harness::free_port());
    let (certificate, key) = (authority.certificate_file(), authority.key_file());
    let config = format!("tls-port {port}\ntls-auth-clients no\ntls-cert-file {certificate:?}\ntls-key-file {key:?}");
    (Redis::start_with(&config), authority, port)
}

fn once(flags: &str, authority: &Authority) -> String {
    format!("{flags} --ca-file {} --max-iterations 1", authority.ca_file().display())
}

#[test]
fn an_ordinary_client_and_the_async_socket_reach_redis() {
    let (redis, authority, port) = redis();
    let script =
        ["tcp.redis", "tcp.redis", "tcp.async", "*50 tcp.tell"].map(|command| format!("{command} localhost:{port}"));
    let flags = once(&format!("--allow-tls localhost:{port}"), &authority);
    let log = scene().puppet(&flags, &script.each_ref().map(String::as_str)).exits(0);
    assert_eq!(log.output(), ["1", "2", "true +PONG"]);
    harness::eventually("what was written just before a close arrives", || {
        (redis.run::<u32>("GET told") == 50).then_some(())
    });
}

#[test]
fn megabytes_pass_both_ways() {
    let authority = Authority::default();
    let web = Web::start_tls(&authority);
    let flags = once(&format!("--allow-tls localhost:{}", web.port), &authority);
    assert_eq!(scene().puppet(&flags, &[&format!("tcp.echo localhost:{}", web.port)]).exits(0).output(), ["3000000"]);
}

#[test]
fn a_failure_says_why_and_nothing_goes_in_the_clear() {
    let ((redis, authority, port), web) = (redis(), Web::start());
    for (endpoint, trusted, why) in [
        (format!("localhost:{port}"), &Authority::default(), "TLS to localhost"),
        (format!("127.0.0.1:{port}"), &authority, "not for the host 127.0.0.1"),
        (format!("localhost:{}", web.port), &authority, "grant it with allow-tcp"),
    ] {
        let flags = once(&format!("--allow-tls {endpoint}"), trusted);
        scene().puppet(&flags, &[&format!("tcp.tell {endpoint}")]).exits(1).mentions(why);
    }
    let flags = once(&format!("--allow-tls localhost:{0} --allow-tcp 127.0.0.1:{0}", web.port), &authority);
    scene().puppet(&flags, &[&format!("tcp.ping 127.0.0.1:{}", web.port)]).exits(1);
    assert!(web.requests().is_empty() && !redis.run::<bool>("EXISTS told"));

    let flags = once(&format!("--allow-tls localhost:{port} --allow-tls 127.0.0.1:{port}"), &authority);
    scene().puppet(&flags, &[&format!("tcp.tell localhost:{port}")]).exits(1).mentions("a loop of its own");
    scene().puppet("--allow-tls a:1 --allow-tcp a:1", &[]).exits(2).mentions("either plain or TLS");
}
