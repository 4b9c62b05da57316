//! What most tests start with.

use harness::{Host, Log, Record, Scene};
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;

pub const TOKEN: &str = "open-sesame";

pub fn scene() -> Scene {
    Scene::new(env!("CARGO_BIN_EXE_wasm-iterate"))
}

/// Runs the puppet through a scenario, whose `[settings]` the text goes on with. `top` comes before any table.
#[track_caller]
pub fn scenario(top: &str, script: &[&str], text: &str, flags: &str, status: i32) -> Log {
    let scene = scene();
    scene.write("scenarios/s.toml", format!("{top}\n[settings]\nargs = {script:?}\n{text}"));
    scene.command(&format!("test {} {flags}", harness::guest("puppet").display())).exits(status)
}

/// Runs the puppet on virtual time, where no deadline races the machine. It must do as `[expect]` says.
#[track_caller]
pub fn on_virtual_time(settings: &str, script: &[&str], expect: &str) {
    scenario("", script, &format!("{settings}\n[expect]\n{expect}"), "", 0);
}

/// Assembles a guest from the text format, into a file of the scene.
pub fn wat<'a>(scene: &Scene, name: &'a str, text: &str) -> &'a str {
    scene.write(name, wat::parse_str(text).unwrap());
    name
}

/// A preview 1 module that runs `body`, with `$exit` and `$print` at hand.
pub fn module(body: &str) -> String {
    format!(
        r#"(module
            (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
            (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
            (memory (export "memory") 1) (table 1 funcref)
            (data (i32.const 0) "\08\00\00\00\02\00\00\00hi")
            (func $print (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16))))
            (func (export "_start") {body}))"#
    )
}

/// A plugin that prints `name`, which has two letters, and then does `body`.
pub fn version(name: &str, body: &str) -> Vec<u8> {
    wat::parse_str(module(&format!("(call $print) {body}")).replace("hi\"", &format!("{name}\""))).unwrap()
}

/// Makes a key pair, and gives the public key.
pub fn new_key(scene: &Scene, name: &str) -> String {
    scene.shell(&format!("minisign -G -W -p {name}.pub -s {name}.key")).exits(0);
    scene.read(&format!("{name}.pub")).lines().nth(1).unwrap().to_owned()
}

/// Signs `p.wasm`.
pub fn sign(scene: &Scene, key: &str) {
    scene.shell(&format!("minisign -S -s {key}.key -m p.wasm")).exits(0);
}

/// What `runs --json` gives with these arguments.
pub fn history(scene: &Scene, arguments: &str) -> Vec<Record> {
    let text = scene.command(&format!("runs --json {arguments}")).exits(0).text;
    serde_json::from_str::<Vec<Value>>(&text).unwrap().into_iter().map(Record).collect()
}

/// Seconds from each record to the next.
pub fn gaps(records: &[&Record]) -> Vec<f64> {
    records.windows(2).map(|pair| pair[1].time() - pair[0].time()).collect()
}

/// A listening host's endpoints.
pub struct Api {
    pub address: String,
    client: Client,
}

impl Api {
    pub fn of(host: &mut Host) -> Self {
        harness::install_tls_provider();
        let client = Client::builder().no_proxy().timeout(harness::PATIENCE).build().unwrap();
        Self { address: host.logs("listening").text("address").into(), client }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("http://{}{path}", self.address))
    }

    /// A GET without the token.
    pub fn open(&self, path: &str) -> (u16, String) {
        let response = self.request(Method::GET, path).send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    pub fn get(&self, path: &str) -> Value {
        self.request(Method::GET, path).bearer_auth(TOKEN).send().unwrap().error_for_status().unwrap().json().unwrap()
    }

    pub fn post(&self, path: &str) -> u16 {
        self.request(Method::POST, path).bearer_auth(TOKEN).send().unwrap().status().as_u16()
    }

    /// Waits until a loop is in this state, and gives its status.
    #[track_caller]
    pub fn until(&self, name: &str, state: &str) -> Value {
        harness::eventually(state, || {
            self.get("/api/loops").as_array()?.iter().find(|one| one["name"] == name && one["state"] == state).cloned()
        })
    }
}

/// Starts `loops.toml` with `listen` on, and waits until its loops have started.
pub fn listening(scene: &Scene, flags: &str, toml: &str) -> (Host, Api) {
    let mut host =
        scene.loops(&format!("--listen 127.0.0.1:0 {flags}"), toml).env("WASM_ITERATE_ADMIN_TOKEN", TOKEN).start();
    let api = Api::of(&mut host);
    host.logs("started");
    (host, api)
}
