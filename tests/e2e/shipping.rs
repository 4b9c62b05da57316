//! Registries and signatures.

use std::process::Command;

use harness::{Authority, Invocation, Process, Scene, Signal, Web, free_port, guest, output};

use crate::support::{module, new_key, scene, sign, wat};

pub struct Registry {
    server: Option<Process>,
    pub address: String,
}

impl Registry {
    pub fn start(scene: &Scene, more_config: &str) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        scene.write("registry.yml", format!("version: 0.1\nstorage: {{ filesystem: {{ rootdirectory: {:?} }} }}\nhttp:\n  addr: '{address}'\n{more_config}", scene.path("registry")));
        let mut server = Process::spawn(scene.program("docker-registry").args(["serve", "registry.yml"]));
        server.says("listening on");
        Self { server: Some(server), address }
    }

    fn tag(&self) -> String {
        format!("oci://{}/team/job:stable", self.address)
    }
}

#[test]
fn a_pushed_plugin_runs_by_tag_and_from_the_cache_by_digest() {
    let scene = scene();
    let mut registry = Registry::start(&scene, "");
    let pinned = scene.command(&format!("push {} {}", guest("empty").display(), registry.tag())).exits(0).text;
    assert_eq!(
        scene.run(registry.tag(), "--max-iterations 1 --cache-dir cache").exits(0).all("stopped")[0]["loop"],
        "job"
    );

    harness::install_tls_provider();
    let request = reqwest::blocking::Client::builder()
        .no_proxy()
        .build()
        .unwrap()
        .get(format!("http://{}/v2/team/job/manifests/stable", registry.address));
    let manifest: serde_json::Value =
        request.header("accept", "application/vnd.oci.image.manifest.v1+json").send().unwrap().json().unwrap();
    assert_eq!(
        [&manifest["config"]["mediaType"], &manifest["layers"][0]["mediaType"]],
        ["application/vnd.wasm.config.v0+json", "application/wasm"]
    );

    let layer = &manifest["layers"][0]["digest"].as_str().unwrap()["sha256:".len()..];
    let blob = format!("registry/docker/registry/v2/blobs/sha256/{}/{layer}/data", &layer[..2]);
    scene.write(&blob, std::fs::read(scene.path(&blob)).unwrap().iter().map(|byte| !byte).collect::<Vec<_>>());
    scene.run(&pinned, "--cache-dir cold").exits(2).mentions("digest");

    // A push that is refused must not take the place of the last good one.
    scene.command(&format!("push {} {}", guest("demo").display(), registry.tag())).exits(0);
    let key = crate::support::new_key(&scene, "team");
    scene.run(registry.tag(), &format!("--cache-dir cache --trusted-key {key}")).exits(2).mentions("no signature");

    registry.server = None;
    scene.run(&pinned, "--max-iterations 1 --cache-dir cache").exits(0);
    let recalled = scene.run(registry.tag(), "--max-iterations 1 --cache-dir cache").exits(0);
    assert!(recalled.mentions("as it was last pulled").output().is_empty());
    scene.run(registry.tag(), "--cache-dir empty").exits(4).mentions("is away");
    scene.write("junk.wasm", "junk");
    scene.command(&format!("push junk.wasm {}", registry.tag())).exits(2).mentions("not a WebAssembly");
}

#[test]
fn dockers_credentials_open_a_registry_with_a_password() {
    let scene = scene();
    scene.write("passwords", output(Command::new("htpasswd").args(["-Bbn", "me", "hunter2"])));
    let registry = Registry::start(&scene, "auth: { htpasswd: { realm: test, path: passwords } }");
    let push = || {
        scene
            .command(&format!("push {} {}", guest("empty").display(), registry.tag()))
            .env("DOCKER_CONFIG", scene.path("docker"))
    };
    push().exits(1).mentions("docker login");
    scene.write(
        "docker/config.json",
        format!(r#"{{"auths": {{"{}": {{"auth": "bWU6aHVudGVyMg=="}}}}}}"#, registry.address),
    );
    push().exits(0);
    scene
        .run(registry.tag(), "--max-iterations 1")
        .env("DOCKER_CONFIG", scene.path("docker"))
        .exits(0)
        .omits("hunter2");
    scene.run(registry.tag(), "").env("DOCKER_CONFIG", scene.path("none")).exits(2).mentions("docker login");
}

#[test]
fn a_registry_over_tls_with_a_token_service_works() {
    let (scene, authority, proxy) = (scene(), Authority::default(), Web::start());
    let web = Web::start_tls(&authority);
    let certify = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=registry -keyout tls.key -out tls.crt \
                   -addext subjectAltName=DNS:registry.test -addext basicConstraints=CA:FALSE";
    scene.shell(certify).exits(0);
    scene.write("roots.pem", scene.read("tls.crt") + &std::fs::read_to_string(authority.ca_file()).unwrap());
    scene.shell("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tokens -keyout token.key -out token.crt").exits(0);
    let claims = r#"{"iss":"test","aud":"test","exp":9999999999,"access":[{"type":"repository","name":"team/job","actions":["pull","push"]}]}"#;
    let jwt = r#"url() { base64 -w0 | tr '+/' '-_' | tr -d =; }
        body=$(printf '{"alg":"RS256","x5c":["%s"]}' "$(openssl x509 -in token.crt -outform der | base64 -w0)" | url).$(printf %s "$CLAIMS" | url)
        echo "$body.$(printf %s "$body" | openssl dgst -sha256 -sign token.key | url)""#;
    let token = scene.shell(jwt).env("CLAIMS", claims).exits(0).text;
    for scope in ["pull", "pull%2Cpush"].repeat(5) {
        web.answer(
            &format!("/token?scope=repository%3Ateam%2Fjob%3A{scope}&service=test"),
            200,
            &[],
            &format!(r#"{{"token": "{token}"}}"#),
        );
    }
    let tokens = format!(
        "auth: {{ token: {{ realm: '{}/token', service: test, issuer: test, rootcertbundle: token.crt }} }}",
        web.url
    );
    let registry = Registry::start(&scene, &format!("  tls: {{ certificate: tls.crt, key: tls.key }}\n{tokens}"));
    // A name other than loopback's means TLS, and the test's proxy takes every name to loopback.
    let tag = registry.tag().replace("127.0.0.1", "registry.test");
    let trusting = |host: Invocation| host.env("HTTPS_PROXY", &proxy.url).env("SSL_CERT_FILE", "roots.pem");
    trusting(scene.command(&format!("push {} {tag}", guest("empty").display()))).exits(0);
    trusting(scene.run(&tag, "--max-iterations 1")).exits(0);
    trusting(scene.run(&tag, "")).env("SSL_CERT_FILE", authority.ca_file()).exits(2);
}

#[test]
fn watch_follows_a_tag_and_checks_each_versions_signature() {
    let scene = scene();
    let (registry, key) = (Registry::start(&scene, ""), new_key(&scene, "mine"));
    let push = || drop(scene.command(&format!("push p.wasm {}", registry.tag())).exits(0));
    wat(&scene, "p.wasm", &module(""));
    sign(&scene, "mine");
    push();
    let mut host = scene
        .run(registry.tag(), &format!("--watch --registry-poll-interval 200ms --wait-time 20ms --trusted-key {key}"))
        .start();
    host.logs("iteration-success");
    wat(&scene, "p.wasm", &module("(call $print)"));
    push();
    assert!(host.logs("reload-rejected").text("message").contains("signature"));
    sign(&scene, "mine");
    push();
    host.logs("output");
}

#[test]
fn with_a_trusted_key_only_signed_files_load() {
    let scene = scene();
    let [mine, spare, _] = ["mine", "spare", "theirs"].map(|name| new_key(&scene, name));
    let run = |flags: &str| scene.run("p.wasm", &format!("--trusted-key {spare} --trusted-key {flags}"));
    wat(&scene, "p.wasm", &module(""));
    run(&mine).exits(2).mentions("no signature").mentions("minisign -Sm");
    sign(&scene, "theirs");
    run(&mine).exits(2).mentions("not by a trusted-key");
    sign(&scene, "mine");
    scene.write("p.wasm.minisig", format!("\u{feff}{}", scene.read("p.wasm.minisig").replace('\n', "\r\n")));

    let mut host = run("mine.pub --wait-time 20ms").start();
    host.logs("iteration-success");
    wat(&scene, "p.wasm", &module("(call $print)"));
    host.signal(Signal::HUP);
    host.logs("reload-rejected");
    sign(&scene, "mine");
    host.signal(Signal::HUP);
    host.logs("output");
}

#[test]
fn a_plugin_built_from_the_first_published_wit_still_runs() {
    let (scene, postgres) = (scene(), harness::Postgres::start());
    let log = scene.run(guest("wit-0-1-0"), &format!("--postgres {}", postgres.url())).exits(0);
    assert_eq!(log.mentions("every import answered").outcomes(), ["success"]);
}

#[test]
fn a_registry_on_loopback_is_not_reached_through_a_proxy() {
    let (scene, proxy) = (scene(), Web::start());
    let registry = Registry::start(&scene, "");
    let through = format!("http://127.0.0.1:{}", proxy.port);
    for tag in [registry.tag(), registry.tag().replace("127.0.0.1", "localhost")] {
        scene.command(&format!("push {} {tag}", guest("empty").display())).env("HTTP_PROXY", &through).exits(0);
        scene.run(&tag, "--max-iterations 1").env("ALL_PROXY", &through).exits(0);
    }
    assert_eq!(proxy.connections(), 0);
}

#[test]
fn an_index_leads_to_its_entry_for_wasm() {
    let scene = scene();
    let registry = Registry::start(&scene, "");
    let entry = |body: &str, architecture: &str| {
        wat(&scene, "p.wasm", &module(body));
        let pinned = scene.command(&format!("push p.wasm {}", registry.tag())).exits(0).text;
        serde_json::json!({
            "mediaType": "application/vnd.oci.image.manifest.v1+json", "size": 1, "digest": pinned.rsplit('@').next(),
            "platform": { "architecture": architecture, "os": "wasip1" },
        })
    };
    let kind = "application/vnd.oci.image.index.v1+json";
    let entries = [entry("unreachable", "unknown"), entry("(call $print)", "wasm")];
    let index = serde_json::json!({ "schemaVersion": 2, "mediaType": kind, "manifests": entries });
    harness::install_tls_provider();
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let request = client.put(format!("http://{}/v2/team/job/manifests/stable", registry.address));
    request.header("content-type", kind).body(index.to_string()).send().unwrap().error_for_status().unwrap();
    assert_eq!(scene.run(registry.tag(), "--max-iterations 1").exits(0).output(), ["hi"]);
}

#[test]
fn a_registry_that_answers_503_is_worth_trying_again_and_a_missing_tag_is_not() {
    let (scene, web) = (scene(), Web::start());
    let tag = format!("oci://127.0.0.1:{}/job:1", web.port);
    web.answer("/v2/job/manifests/1", 503, &[], "");
    scene.run(&tag, "--cache-dir cache").exits(4);
    web.answer("/v2/job/manifests/1", 404, &[], r#"{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "no"}]}"#);
    scene.run(&tag, "--cache-dir cache").exits(2);
}

#[test]
fn a_credential_helper_opens_a_registry() {
    let scene = scene();
    scene.write("passwords", output(Command::new("htpasswd").args(["-Bbn", "me", "hunter2"])));
    let registry = Registry::start(&scene, "auth: { htpasswd: { realm: test, path: passwords } }");
    scene.write("docker/config.json", format!(r#"{{"credHelpers": {{"{}": "test"}}}}"#, registry.address));
    scene.write(
        "bin/docker-credential-test",
        "#!/bin/sh\ncat > asked\necho '{\"Username\": \"me\", \"Secret\": \"hunter2\"}'",
    );
    let push = format!(
        "chmod +x bin/* && PATH=$PWD/bin:$PATH DOCKER_CONFIG=docker $HOST push {} {}",
        guest("empty").display(),
        registry.tag()
    );
    scene.shell(&push).exits(0).omits("hunter2");
    assert_eq!(scene.read("asked").trim(), registry.address);
}

#[test]
fn a_large_plugin_is_pushed_without_chunks() {
    let scene = scene();
    let mut registry = Registry::start(&scene, "");
    wat(
        &scene,
        "p.wasm",
        &module("").replacen("(module", &format!("(module (@custom \"pad\" \"{}\")", "x".repeat(6 << 20)), 1),
    );
    scene.command(&format!("push p.wasm {}", registry.tag())).exits(0);
    let server = registry.server.as_mut().unwrap();
    server.says("PUT /v2/team/job/manifests/stable");
    assert!(server.seen.iter().all(|line| !line.contains("PATCH")));
    scene.run(registry.tag(), "--max-iterations 1 --cache-dir cache").exits(0);
}
