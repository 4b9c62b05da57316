//! Plugins in OCI registries, in the Wasm OCI artifact layout.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use docker_credential::DockerCredential;
use futures_util::TryStreamExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{
    OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageIndex, OciImageManifest,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde_json::json;

use super::cache::Cache;
use super::code::Code;
use super::program::Kind;
use crate::binary::{Binary, MAX_BYTES};
use crate::digest::digest_of;
use crate::error::Unreachable;

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";
/// It holds the `.minisig` file in base64, because the client writes line breaks in a manifest unescaped.
const SIGNATURE_ANNOTATION: &str = "wasm-iterate.signature.minisign";
const TIMEOUT: Duration = Duration::from_secs(30);

/// Gets a plugin. One that is pinned by digest needs no registry once it is cached.
pub(super) async fn pull(reference: &Reference, cache: &Cache, show_progress: bool) -> anyhow::Result<Binary> {
    let registry = Registry::new(reference).await?;
    let cached = async |digest: &str| {
        let (cache, digest) = (cache.clone(), digest.to_owned());
        tokio::task::spawn_blocking(move || cache.get(digest.as_bytes())).await.ok().flatten()
    };
    let keep = |bytes: Vec<u8>, expected: Option<&str>| {
        let (cache, expected) = (cache.clone(), expected.map(str::to_owned));
        tokio::task::spawn_blocking(move || {
            let digest = digest_of(&bytes);
            ensure!(
                expected.is_none_or(|expected| expected == digest),
                "the registry sent data that does not match its digest"
            );
            let _cache_is_optional = cache.put(digest.as_bytes(), &bytes);
            Ok(bytes)
        })
    };
    let fetch = async |reference: &Reference| match cached(reference.digest().unwrap_or_default()).await {
        Some(manifest) => Ok(manifest),
        None => keep(registry.manifest(reference).await?, reference.digest()).await?,
    };
    let mut manifest = fetch(reference).await?;
    let pinned = digest_of(&manifest);
    if let Ok(index) = serde_json::from_slice::<OciImageIndex>(&manifest) {
        manifest = fetch(&reference.clone_with_digest(wasm_entry(index)?)).await?;
    }
    let manifest: OciImageManifest =
        serde_json::from_slice(&manifest).context("its manifest is not that of a single artifact")?;
    let layer = manifest.layers.iter().find(|layer| layer.media_type == LAYER_TYPE);
    let layer = layer.context("it has no application/wasm layer; publish it with `wasm-iterate push`")?;
    let bytes = match cached(&layer.digest).await {
        Some(bytes) => bytes,
        None => keep(registry.blob(layer, show_progress).await?, Some(&layer.digest)).await??,
    };
    let signature = manifest.annotations.and_then(|mut annotations| annotations.remove(SIGNATURE_ANNOTATION));
    let signature =
        signature.map(|text| String::from_utf8_lossy_owned(BASE64_STANDARD.decode(text).unwrap_or_default()));
    Ok(tokio::task::spawn_blocking(|| Binary { pulled_as: Some(pinned), ..Binary::new(bytes, signature) }).await?)
}

pub(super) async fn remember_pull(reference: &Reference, digest: &str, cache: &Cache) {
    let (cache, tag, digest) = (cache.clone(), reference.whole(), digest.to_owned());
    let _cache_is_optional = tokio::task::spawn_blocking(move || cache.put(tag.as_bytes(), digest.as_bytes())).await;
}

/// What a reference led to when it was last pulled.
pub(super) async fn last_pulled(reference: &Reference, cache: &Cache) -> Option<Reference> {
    let (cache, tag) = (cache.clone(), reference.whole());
    let digest = tokio::task::spawn_blocking(move || cache.get(tag.as_bytes())).await.ok()??;
    Some(reference.clone_with_digest(String::from_utf8(digest).ok()?))
}

/// The digest that a tag points to. This is a HEAD request, which pull quotas do not count.
pub async fn resolve(reference: &Reference) -> anyhow::Result<String> {
    let registry = Registry::new(reference).await?;
    registry.client.fetch_manifest_digest(reference, &registry.auth).await.map_err(|error| registry.explain(error))
}

/// Publishes a plugin with its signature, and gives the digest that pins it.
pub async fn push(reference: &Reference, binary: &Binary, code: &Code) -> anyhow::Result<String> {
    let registry = Registry::new(reference).await?;
    let mut config = json!({ "created": jiff::Timestamp::now(), "architecture": "wasm", "os": "wasip1", "layerDigests": [binary.digest] });
    if code.kind != Kind::Module {
        config["os"] = "wasip2".into();
        config["component"] = json!({ "exports": code.exports, "imports": code.imports });
    }
    let config = Config::new(config.to_string().into_bytes(), CONFIG_TYPE.into(), None);
    let layers = [ImageLayer::new(binary.bytes.clone(), LAYER_TYPE.into(), None)];
    let annotations = binary
        .signature
        .clone()
        .map(|signature| [(SIGNATURE_ANNOTATION.to_owned(), BASE64_STANDARD.encode(signature))].into());
    let manifest = OciImageManifest {
        media_type: Some(OCI_IMAGE_MEDIA_TYPE.into()),
        ..OciImageManifest::build(&layers, &config, annotations)
    };

    let spinner =
        ProgressBar::new_spinner().with_message(format!("pushing {reference}")).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    registry
        .client
        .push(reference, &layers, config, &registry.auth, Some(manifest))
        .await
        .map_err(|error| registry.explain(error))?;
    Ok(digest_of(&registry.manifest(reference).await?))
}

struct Registry<'a> {
    reference: &'a Reference,
    client: Client,
    auth: RegistryAuth,
}

impl<'a> Registry<'a> {
    async fn new(reference: &'a Reference) -> anyhow::Result<Self> {
        let name = reference.resolve_registry().to_owned();
        // Loading roots and running a credential helper both block.
        let (client, auth) = tokio::task::spawn_blocking(move || {
            crate::tls::install_provider();
            let protocol = if is_loopback(&name) { ClientProtocol::Http } else { ClientProtocol::Https };
            let config = ClientConfig {
                // The client obeys the proxy variables unless it has a proxy of its own, so it gets one for no host.
                http_proxy: is_loopback(&name).then(|| "http://localhost".into()),
                no_proxy: Some("*,0.0.0.0/0,::/0".into()),
                // Not every registry takes chunks.
                use_monolithic_push: true,
                protocol,
                connect_timeout: Some(TIMEOUT),
                read_timeout: Some(TIMEOUT),
                ..ClientConfig::default()
            };
            Client::try_from(config).map(|client| (client, credentials(&name)))
        })
        .await??;
        Ok(Self { reference, client, auth })
    }

    async fn manifest(&self, reference: &Reference) -> anyhow::Result<Vec<u8>> {
        let types = [OCI_IMAGE_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE];
        let manifest = self.client.pull_manifest_raw(reference, &self.auth, &types).await;
        Ok(manifest.map_err(|error| self.explain(error))?.0.into())
    }

    async fn blob(&self, layer: &OciDescriptor, show_progress: bool) -> anyhow::Result<Vec<u8>> {
        let size = u64::try_from(layer.size)
            .ok()
            .filter(|size| *size <= MAX_BYTES)
            .context("it is larger than the limit of 256MiB")?;
        let bar = if show_progress { ProgressBar::new(size) } else { ProgressBar::hidden() }
            .with_finish(ProgressFinish::AndClear);
        bar.set_style(ProgressStyle::with_template("pulling {msg} {wide_bar} {bytes}/{total_bytes}")?);
        bar.set_message(self.reference.to_string());
        self.client.store_auth_if_needed(self.reference.resolve_registry(), &self.auth).await;
        // Without the layer's own URLs, which could point anywhere.
        let mut chunks = self
            .client
            .pull_blob_stream(self.reference, layer.digest.as_str())
            .await
            .map_err(|error| self.explain(error))?;
        let mut bytes = Vec::new();
        while let Some(chunk) =
            chunks.try_next().await.context("the download broke off, or does not match its digest")?
        {
            bytes.extend_from_slice(&chunk);
            ensure!(bytes.len() as u64 <= size, "the registry sent more than its manifest promised");
            bar.inc(chunk.len() as u64);
        }
        Ok(bytes)
    }

    fn explain(&self, error: OciDistributionError) -> anyhow::Error {
        let registry = self.reference.registry();
        match error {
            OciDistributionError::UnauthorizedError { .. }
            | OciDistributionError::AuthenticationFailure(_)
            | OciDistributionError::ServerError { code: 401 | 403, .. } => {
                anyhow!("the registry refused access; log in with `docker login {registry}`")
            }
            away if is_away(&away) => {
                Unreachable(format!("the registry {registry} is away: {:#}", anyhow::Error::new(away))).into()
            }
            other => anyhow::Error::new(other).context(format!("the registry {registry} failed")),
        }
    }
}

/// The digest of the first entry that is for WebAssembly, or else of the first that is for no platform.
fn wasm_entry(index: OciImageIndex) -> anyhow::Result<String> {
    let for_architecture = |wanted: Option<&str>| {
        let mut entries = index.manifests.iter();
        entries.find(|entry| {
            entry.platform.as_ref().map(|platform| platform.architecture.to_string()).as_deref() == wanted
        })
    };
    let entry = for_architecture(Some("wasm")).or_else(|| for_architecture(None));
    Ok(entry.context("it is an index with no entry for the architecture wasm")?.digest.clone())
}

/// Whether trying again may help, as it does not with a bad certificate or a missing tag.
fn is_away(error: &OciDistributionError) -> bool {
    match error {
        OciDistributionError::ServerError { code, .. } => *code == 429 || *code >= 500,
        OciDistributionError::RegistryError { envelope, .. } => {
            envelope.errors.iter().any(|error| error.code == OciErrorCode::Toomanyrequests)
        }
        OciDistributionError::RequestError(error) => match error.status() {
            Some(status) => status == 429 || status.is_server_error(),
            None => !format!("{error:?}").contains("InvalidCertificate"),
        },
        _ => false,
    }
}

fn is_loopback(registry: &str) -> bool {
    url::Url::parse(&format!("http://{registry}")).is_ok_and(|url| match url.host() {
        Some(url::Host::Ipv4(ip)) => ip.is_loopback(),
        Some(url::Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    })
}

fn credentials(registry: &str) -> RegistryAuth {
    let name = if registry == "index.docker.io" { "https://index.docker.io/v1/" } else { registry };
    match docker_credential::get_credential(name) {
        Ok(DockerCredential::UsernamePassword(user, password)) => RegistryAuth::Basic(user, password),
        // Azure's registries, the usual source of these, take one as the password of the null user.
        Ok(DockerCredential::IdentityToken(token)) => {
            RegistryAuth::Basic("00000000-0000-0000-0000-000000000000".into(), token)
        }
        Err(_) => RegistryAuth::Anonymous,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn plain_http_is_for_loopback_only() {
        assert!(["localhost:5000", "127.0.0.1:5000", "[::1]:5000"].map(super::is_loopback) == [true; 3]);
        assert!(
            ["localhost.example.com", "127.0.0.1.example.com", "registry:5000"].map(super::is_loopback) == [false; 3]
        );
    }
}
