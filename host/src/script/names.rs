//! The addresses that names have in a scenario.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::Script;
use crate::config::Endpoint;
use crate::digest::sha256;

impl Script {
    /// A name that the scenario does not list gets an address from the range that is kept for tests of networks.
    pub fn resolve(&self, name: &str) -> Vec<IpAddr> {
        let name = name.to_ascii_lowercase();
        let invented = || {
            let hash = sha256(&[name.as_bytes()]);
            vec![name.parse().unwrap_or(Ipv4Addr::new(198, 18, hash[0], hash[1]).into())]
        };
        self.scenario.names.get(&name).cloned().unwrap_or_else(invented)
    }

    pub fn is_address_of(&self, endpoint: &str, address: SocketAddr) -> bool {
        endpoint.parse::<Endpoint>().is_ok_and(|endpoint| {
            endpoint.port == address.port() && self.resolve(&endpoint.server_name()).contains(&address.ip())
        })
    }
}
