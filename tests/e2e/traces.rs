//! Traces over OTLP/HTTP.

use harness::{Authority, Postgres, Web, Wire};
use serde_json::Value;

use crate::support::scene;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

fn attribute<'a>(of: &'a Value, key: &str) -> &'a str {
    let found = of["attributes"].as_array().unwrap().iter().find(|attribute| attribute["key"] == key);
    found.and_then(|found| found["value"].as_object()?.values().next()?.as_str()).unwrap_or_default()
}

#[test]
fn an_iteration_has_children_for_its_requests_queries_and_commit() {
    let (scene, web, collector, postgres) = (scene(), Web::start(), Web::start(), Postgres::start());
    web.answer("/b", 503, &[], "");
    let script = [
        &format!("http.get {}/a?token=private", web.url),
        "sql.query select 'private', 12345",
        "state.set k v",
        &format!("@2 http.get {}/b", web.url),
        "@2 try sql.query select nothing",
        &format!("@2 http.get {}/silent", web.url),
    ];
    let run = scene.puppet(
        &format!("--allow-http {} --postgres {} --max-iterations 2 --watchdog 3s", web.url, postgres.url()),
        &script,
    );
    let run = run
        .env(ENDPOINT, &collector.url)
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
        .env("OTEL_SERVICE_NAME", "billing");
    let log = run.env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b").env("OTEL_BSP_SCHEDULE_DELAY", "3600000").exits(1);

    let sent = collector.hit("/v1/traces");
    assert!(sent.headers["x-team"] == "a b" && !String::from_utf8_lossy(&sent.body).contains("private"));
    let sent = &serde_json::from_slice::<Value>(&sent.body).unwrap()["resourceSpans"][0];
    assert_eq!(attribute(&sent["resource"], "service.name"), "billing");
    let of_trace = |event| -> Vec<_> {
        sent["scopeSpans"][0]["spans"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|span| span["traceId"] == log.all(event)[0]["trace_id"])
            .collect()
    };
    let [request, query, commit, iteration] = of_trace("iteration-success")[..] else { panic!("{sent}") };
    assert_eq!(
        [request, query, commit, iteration].map(|span| span["name"].as_str().unwrap()),
        ["GET", "SELECT", "commit state", "iteration puppet"]
    );
    assert!([request, query, commit].iter().all(|child| child["parentSpanId"] == iteration["spanId"]));
    assert_eq!(
        ["url.full", "http.response.status_code"].map(|key| attribute(request, key)),
        [&format!("{}/a", web.url), "200"]
    );
    assert_eq!(["db.system.name", "db.query.text"].map(|key| attribute(query, key)), ["postgresql", "select ?, ?"]);
    let parent = format!("00-{}-{}-01", request["traceId"].as_str().unwrap(), request["spanId"].as_str().unwrap());
    assert_eq!(web.hit("/a?token=private").headers["traceparent"], parent);
    assert_eq!(log.all("output")[0]["trace_id"], iteration["traceId"]);

    let errors: Vec<_> = of_trace("iteration-failure").into_iter().map(|span| attribute(span, "error.type")).collect();
    assert_eq!(errors, ["", "", "503", "42703", "cancelled", "watchdog"]);
}

#[test]
fn protobuf_goes_over_tls_and_the_switches_are_obeyed() {
    let (scene, web, authority) = (scene(), Web::start(), Authority::default());
    let collector = Web::start_tls(&authority);
    let run = |name: &str, value: &str| {
        let run = scene
            .puppet(&format!("--allow-http {} --max-iterations 1", web.url), &[&format!("http.quiet {}/", web.url)]);
        let log = run
            .env(ENDPOINT, &collector.url)
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", authority.ca_file())
            .env(name, value)
            .exits(0);
        let parent = web.hit("/").headers.get("traceparent").map(|parent| parent.to_str().unwrap()[53..].to_owned());
        (collector.requests().pop(), parent, log)
    };
    let (Some(sent), Some(flags), log) = run("OTEL_TRACES_SAMPLER", "always_on") else { panic!() };
    let id = hex::decode(log.all("iteration-success")[0].text("trace_id")).unwrap();
    assert!(
        sent.headers["content-type"] == "application/x-protobuf"
            && sent.body.windows(16).any(|bytes| bytes == id)
            && flags == "01"
    );
    assert!(matches!(run("OTEL_TRACES_SAMPLER", "always_off"), (None, Some(flags), _) if flags == "00"));
    assert!(matches!(run("OTEL_PROPAGATORS", "none"), (Some(_), None, _)));
    for (name, value) in [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none"), (ENDPOINT, "")] {
        assert!(matches!(run(name, value), (None, None, log) if !log.text.contains("trace")), "{name}");
    }
    for (name, value) in [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), (ENDPOINT, "localhost:4318")] {
        run(name, value).2.mentions("no traces are exported: set OTEL_");
    }
}

#[test]
fn a_collector_that_is_silent_or_away_holds_up_no_loop() {
    let (scene, collector) = (scene(), Web::start());
    let wire = Wire::to(collector.port);
    wire.go_silent();
    for port in [wire.port, harness::free_port()] {
        let run = scene.puppet("--max-iterations 20000", &[]).env(ENDPOINT, format!("http://127.0.0.1:{port}"));
        let log = run.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000").exits(0);
        assert_eq!(log.outcomes().len(), 20_000);
        assert_eq!(log.text.matches("the collector takes no traces").count(), usize::from(port != wire.port));
    }
}
