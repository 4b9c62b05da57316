//! In a process of its own, because a TLS provider is chosen once for each.

use wasm_iterate::{Host, HostSettings, LoopSettings, Next};

#[tokio::test]
async fn a_program_can_choose_its_tls_provider_after_making_a_host() {
    let host = Host::new(HostSettings::default().redis("rediss://127.0.0.1:1".into())).unwrap();
    let running = host.native(LoopSettings::new("test"), |_| async { Ok(Next::Done) }).unwrap().start();
    running.ended().await;
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}
