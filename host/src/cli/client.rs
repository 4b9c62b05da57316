//! Talks to a running host's API.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde_json::Value;

use super::flags::AddressFlags;
use crate::admin::discovery;
use crate::tls::Trust;

const HOW_TO_LISTEN: &str = "start the host with `--listen 127.0.0.1:9464` (or set listen in its file), and if it \
                             runs in another folder, give its --data-dir or --config";

#[derive(clap::Args)]
pub struct Args {
    /// The host's TOML file, to find its data-dir
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: AddressFlags,
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
}

impl Client {
    /// The one host that is meant, or else the first, with a word about the others.
    pub fn new(args: &Args) -> anyhow::Result<Self> {
        let mut all = Self::all(args)?;
        let first = all.remove(0);
        if !all.is_empty() {
            let others: Vec<_> = all.iter().map(Self::address).collect();
            let note =
                format!("this is the host at {}; for another, give --listen {}", first.address(), others.join(" or "));
            writeln!(std::io::stderr(), "{note}")?;
        }
        Ok(first)
    }

    /// The host at `listen`, or else each that uses `data-dir`. There is at least one.
    pub fn all(args: &Args) -> anyhow::Result<Vec<Self>> {
        let settings = super::target::host_settings(args.config.as_deref(), &args.flags.0)?;
        let data_dir = settings.data_path();
        let given = settings.listen.filter(|address| address.port() != 0);
        let addresses = given.map_or_else(|| discovery::addresses(&data_dir), |address| vec![address]);
        anyhow::ensure!(!addresses.is_empty(), "found no listening host in {}; {HOW_TO_LISTEN}", data_dir.display());
        // The token must not pass through a proxy.
        let http = Trust::default().http_client()?.no_proxy().connect_timeout(Duration::from_secs(5)).build()?;
        let token = discovery::token(&data_dir)?;
        let client = |address| {
            Ok(Self {
                http: http.clone(),
                base: format!("http://{}/", reachable(address)).parse()?,
                token: token.clone(),
            })
        };
        addresses.into_iter().map(client).collect()
    }

    pub fn address(&self) -> &str {
        self.base.authority()
    }

    /// A browser does not send the part after `#`, so the token stays out of logs on the way.
    pub fn page_url(&self) -> String {
        format!(
            "{}#{}",
            self.base,
            url::form_urlencoded::Serializer::new(String::new()).append_pair("token", &self.token).finish()
        )
    }

    pub async fn loops(&self, only: Option<&str>) -> anyhow::Result<Vec<Value>> {
        match only {
            Some(name) => Ok(vec![self.call(Method::GET, &["loops", name]).await?]),
            None => Ok(serde_json::from_value(self.call(Method::GET, &["loops"]).await?)?),
        }
    }

    pub async fn call(&self, method: Method, path: &[&str]) -> anyhow::Result<Value> {
        // A reload takes as long as its compilation.
        let timeout = Duration::from_secs(if path.last() == Some(&"reload") { 900 } else { 15 });
        self.body(self.send(self.http.request(method, self.url(path)?).timeout(timeout)).await?).await
    }

    /// A POST whose answer comes bit by bit, for as long as it takes.
    pub async fn stream(&self, path: &[&str], query: &str) -> anyhow::Result<Response> {
        let mut url = self.url(path)?;
        url.set_query(Some(query));
        let response = self.send(self.http.post(url)).await?;
        if response.headers().get("content-type").is_some_and(|kind| kind == "application/x-ndjson") {
            return Ok(response);
        }
        self.body(response).await?;
        bail!("it is triggered, but the host cannot say how that ends; upgrade the host")
    }

    fn url(&self, path: &[&str]) -> anyhow::Result<Url> {
        let mut url = self.base.clone();
        url.path_segments_mut().ok().context("the address is not a URL")?.push("api").extend(path);
        Ok(url)
    }

    async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.bearer_auth(&self.token).send().await;
        response.ok().with_context(|| format!("no host answers at {}; {HOW_TO_LISTEN}", self.base))
    }

    async fn body(&self, response: Response) -> anyhow::Result<Value> {
        let status = response.status();
        let body: Value = response.json().await.ok().with_context(|| {
            format!(
                "{} answered {status}, and serves no API; a host without an admin token says so in its log",
                self.base
            )
        })?;
        match body["error"].as_str() {
            _ if status == reqwest::StatusCode::UNAUTHORIZED => {
                bail!("the host refused the admin token; set WASM_ITERATE_ADMIN_TOKEN to the one that it has")
            }
            Some(why) if !status.is_success() => bail!("{why}"),
            _ => Ok(body),
        }
    }
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}
