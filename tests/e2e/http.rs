//! `wasi:http` and `wasi:sockets`.

use std::io::{BufRead, BufReader, Write};

use harness::{Authority, Invocation, Scene, Web, Wire};

use crate::support::scene;

/// The puppet, allowed to reach `web`, for which `URL` stands in its script.
fn client(scene: &Scene, web: &Web, flags: &str, script: &[&str]) -> Invocation {
    let script: Vec<_> = script.iter().map(|command| command.replace("URL", &web.url)).collect();
    scene.puppet(&format!("--allow-http {} {flags}", web.url), &script.iter().map(String::as_str).collect::<Vec<_>>())
}

#[test]
fn requests_and_streamed_bodies_go_both_ways() {
    let web = Web::start();
    let log = client(
        &scene(),
        &web,
        "",
        &["http.get URL/a?b=c", "http.post URL/echo héllo", "http.post URL/size ", "http.upload URL/size 200", "done"],
    )
    .exits(0);
    assert_eq!(log.output(), ["200 hello", "héllo", "0", &(200 << 16).to_string()]);
    assert_eq!(web.hit("/a?b=c").headers["host"], web.url["http://".len()..]);
    assert_eq!(web.hit("/size").headers["content-length"], "0");
}

#[test]
fn thousands_of_requests_share_a_few_connections_and_none_fails() {
    let web = Web::start();
    let log = client(
        &scene(),
        &web,
        "--max-iterations 3000 --max-failures 1 --log-level warn",
        &["http.quiet URL/", "http.post URL/ x"],
    )
    .exits(0);
    assert_eq!(log.text, "");
    assert!(web.connections() < 30, "{} connections", web.connections());
}

#[test]
fn other_origins_are_denied_with_the_setting_that_would_allow_them() {
    let (web, other) = (Web::start(), Web::start());
    let disguised = format!("try http.get URL@127.0.0.1:{}/", other.port);
    let script =
        [&format!("try http.get {}/", other.url), &format!("http.get URL/redirect?{}/", other.url), &disguised, "done"];
    let log = client(&scene(), &web, "", &script).exits(0);
    assert!(
        log.output()[0].contains("HttpRequestDenied")
            && log.output()[1] == "302 "
            && log.output()[2].starts_with("error")
    );
    assert_eq!(
        log.all("denied")[0].text("message"),
        format!("denied a request to {0}; allow it with --allow-http {0}", other.url)
    );
    assert_eq!(other.connections(), 0);
}

#[test]
fn no_request_of_a_killed_iteration_starts_after_its_successors() {
    let web = Web::start();
    let script = ["http.post URL/ {i}", "sleep 20"].repeat(200);
    let scene = scene();
    let _host = client(&scene, &web, "--max-iteration-time 300ms --max-failures 0", &script).start();
    let numbers = harness::eventually("a fifth iteration", || {
        let numbers: Vec<u32> =
            web.requests().into_iter().map(|hit| serde_json::from_slice(&hit.body).unwrap()).collect();
        (*numbers.last()? >= 5).then_some(numbers)
    });
    assert!(numbers.is_sorted(), "{numbers:?}");
}

#[test]
fn the_deadline_beats_a_silent_or_dripping_server_and_closes_the_socket() {
    for path in ["/silent", "/drip"] {
        let (scene, web) = (scene(), Web::start());
        let mut host =
            client(&scene, &web, "--max-iteration-time 300ms --max-failures 0", &[&format!("http.get URL{path}")])
                .start();
        assert_eq!(host.fails_with(path)["reason"], "deadline");
        web.hit("closed");
    }
}

#[test]
fn the_guests_own_timeouts_are_honoured() {
    let log = client(
        &scene(),
        &Web::start(),
        "",
        &["try http.impatient URL/silent 50", "try http.impatient URL/drip 30", "done"],
    )
    .exits(0);
    assert!(log.output()[0].contains("ConnectionReadTimeout") && log.output()[1].starts_with("error"), "{}", log.text);
}

#[test]
fn one_hanging_request_among_twenty_is_one_error() {
    let log = client(&scene(), &Web::start(), "", &["http.twenty URL/item", "done"]).exits(0);
    let mut expected = ["200 hello"; 20];
    expected[6] = "timed out after 2s";
    assert_eq!(log.output(), expected);
}

#[test]
fn a_response_left_open_is_closed_and_only_one_iterations_leaks_meet_the_cap() {
    let (scene, web) = (scene(), Web::start());
    let host = client(&scene, &web, "--wait-time 1h", &["http.leak URL/drip"]).start();
    web.hit("closed");
    assert_eq!(host.drain().outcomes(), ["success"]);

    let log = client(&scene, &web, "--max-iterations 30", &["*100 http.leak URL/"]).exits(0);
    assert_eq!(log.outcomes(), ["success"; 30]);

    let mut host = client(&scene, &web, "", &["@1 *5000 http.leak URL/"]).start();
    assert!(host.logs("iteration-failure").text("message").contains("4096 handles"));
    host.logs("iteration-success");
    harness::eventually("its connections close", || (host.open_files() < 100).then_some(()));
}

#[test]
fn a_private_authority_is_named_until_ca_file_trusts_it() {
    let (scene, authority) = (scene(), Authority::default());
    let web = Web::start_tls(&authority);
    let script = ["try http.get URL/", "done"];
    client(&scene, &web, "", &script)
        .exits(0)
        .mentions("unknown issuer")
        .mentions("--ca-file")
        .mentions("TlsCertificateError");
    assert_eq!(
        client(&scene, &web, &format!("--ca-file {}", authority.ca_file().display()), &script).exits(0).output(),
        ["200 hello"]
    );
    assert_eq!(
        client(&scene, &web, "", &script).env("SSL_CERT_FILE", authority.ca_file()).exits(0).output(),
        ["200 hello"]
    );
}

#[test]
fn proxy_variables_are_obeyed_and_the_allow_list_judges_the_destination() {
    let (scene, authority, proxy) = (scene(), Authority::default(), Web::start());
    let web = Web::start_tls(&authority);
    let script = ["http.get URL/", &format!("try http.get https://localhost:{}/", proxy.port), "done"];
    let through_proxy = || {
        client(&scene, &web, &format!("--ca-file {}", authority.ca_file().display()), &script)
            .env("HTTPS_PROXY", &proxy.url)
    };
    through_proxy().env("NO_PROXY", "localhost").exits(0).mentions("200 hello");
    assert_eq!(proxy.connections(), 0);
    through_proxy().exits(0).mentions("200 hello").mentions("HttpRequestDenied");
    assert_eq!(
        proxy.requests().iter().map(|hit| hit.target.clone()).collect::<Vec<_>>(),
        [format!("localhost:{}", web.port)]
    );
}

#[test]
fn a_request_is_sent_as_it_was_written() {
    let web = Web::start();
    let with_login = format!("http.get {}/a/../b//%7e?q='x'&r=%2f+", web.url.replace("//", "//me:p%40ss@"));
    client(&scene(), &web, "", &[&with_login, "http.late URL/late", "done"]).exits(0);
    let headers = web.hit("/a/../b//%7e?q='x'&r=%2f+").headers;
    assert!(headers["authorization"] == "Basic bWU6cEBzcw==" && headers["host"] == web.url["http://".len()..]);
    assert!(headers["user-agent"].as_bytes().starts_with(b"wasm-iterate/"));
    assert!(!web.hit("/late").headers.contains_key("transfer-encoding"));
}

#[test]
fn plain_http_goes_to_a_proxy_whole_and_with_its_login() {
    let (web, proxy) = (Web::start(), Web::start());
    let through = proxy.url.replace("//", "//me:pass@");
    client(&scene(), &web, "", &["http.get URL/a?b", "done"]).env("HTTP_PROXY", through).exits(0);
    assert_eq!(proxy.hit(&format!("{}/a?b", web.url)).headers["proxy-authorization"], "Basic bWU6cGFzcw==");
    assert_eq!(web.connections(), 0);
}

#[test]
fn only_a_request_that_is_safe_to_repeat_survives_a_stale_connection() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    // It answers once on each connection, and hangs up just as the next request comes.
    let serve = |socket: std::net::TcpStream| {
        let mut ends = BufReader::new(&socket).lines().map_while(Result::ok).filter(String::is_empty);
        ends.next();
        let _hung_up = (&socket).write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok");
        ends.next();
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|socket| drop(std::thread::spawn(move || serve(socket))))
    });
    let scene = scene();
    let run = |request: String| {
        let mut host =
            scene.puppet(&format!("--allow-http {url} --max-iterations 20 --wait-time 5ms"), &[&request]).start();
        host.process.wait();
        host.log().all("iteration-failure").len()
    };
    assert_eq!(run(format!("http.get {url}/")), 0);
    assert!(run(format!("http.post {url}/ ")) > 0);
}

#[test]
fn a_kill_retires_an_http2_connection_that_has_gone_silent() {
    let (scene, authority) = (scene(), Authority::default());
    let web = Web::start_tls_with(&authority, "h2");
    let wire = Wire::to(web.port);
    let url = format!("https://localhost:{}", wire.port);
    let flags = format!(
        "--allow-http {url} --ca-file {} --max-iteration-time 2s --wait-time 20ms",
        authority.ca_file().display()
    );
    let mut host = scene.puppet(&flags, &[&format!("http.quiet {url}/")]).start();
    host.logs("iteration-success");
    wire.forget_connections();
    assert_eq!(host.logs("iteration-failure")["reason"], "deadline");
    assert!(host.until(|record| record.text("event").starts_with("iteration-")).is("iteration-success"));
    assert_eq!(web.connections(), 2);
}

#[test]
fn tcp_reaches_granted_endpoints_by_name_or_address() {
    let (scene, web) = (scene(), Web::start());
    for endpoint in ["localhost", "127.0.0.1"].map(|host| format!("{host}:{}", web.port)) {
        let log = scene.puppet(&format!("--allow-tcp {endpoint}"), &[&format!("tcp.ping {endpoint}"), "done"]).exits(0);
        assert_eq!(log.output(), ["HTTP/1.0 200 OK"]);
    }
}

#[test]
fn tcp_allows_no_other_port_name_listener_or_udp() {
    let (scene, web, other) = (scene(), Web::start(), Web::start());
    let script = [
        &format!("try tcp.ping 127.0.0.1:{}", other.port),
        "try tcp.resolve localhost:80",
        "try tcp.listen 127.0.0.1:0",
        "try tcp.listen 0.0.0.0:0",
        "try tcp.udp 127.0.0.1:0",
        "done",
    ];
    let log = scene.puppet(&format!("--allow-tcp 127.0.0.1:{}", web.port), &script).exits(0);
    assert_eq!(log.output().iter().filter(|line| line.starts_with("error")).count(), 5, "{}", log.text);
    log.mentions(&format!("--allow-tcp 127.0.0.1:{}", other.port)).mentions("--allow-tcp localhost:PORT");
    assert_eq!(other.connections(), 0);
}
