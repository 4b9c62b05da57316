//! From the startup message to a session that is ready for statements.

use anyhow::{anyhow, bail, ensure};
use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::backend::{AuthenticationSaslBody, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::target::{ChannelBinding, Host, Target};
use super::{Error, ServerError};

/// No message of a login comes near it.
const MAX_MESSAGE_BYTES: usize = 64 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

/// What a request to cancel must quote. A pooler makes its own up.
#[derive(Clone, Copy, Default)]
pub struct CancelKey {
    pub process: i32,
    pub secret: i32,
}

pub struct Login<'a> {
    pub socket: Box<dyn Socket>,
    /// The hash of the server's certificate.
    pub end_point: Option<Vec<u8>>,
    pub target: &'a Target,
    pub host: &'a Host,
    pub input: BytesMut,
}

impl Login<'_> {
    pub async fn run(&mut self, default_name: &str) -> anyhow::Result<CancelKey> {
        let target = self.target;
        let name = target.application_name.as_deref().unwrap_or(default_name);
        let usual = [
            ("user", &*target.user),
            ("database", &target.dbname),
            ("application_name", name),
            ("client_encoding", "UTF8"),
        ];
        let startup: Vec<_> =
            usual.into_iter().chain(target.startup.iter().map(|(name, value)| (*name, &**value))).collect();
        self.send(|out| frontend::startup_message(startup, out)).await?;
        self.authenticate().await?;
        let mut key = CancelKey::default();
        loop {
            match self.receive().await? {
                Message::BackendKeyData(body) => {
                    key = CancelKey { process: body.process_id(), secret: body.secret_key() }
                }
                Message::ReadyForQuery(_) => return Ok(key),
                _ => {}
            }
        }
    }

    async fn authenticate(&mut self) -> anyhow::Result<()> {
        let request = self.receive().await?;
        let method = match request {
            Message::AuthenticationOk => "none",
            Message::AuthenticationCleartextPassword => "password",
            Message::AuthenticationMd5Password(_) => "md5",
            Message::AuthenticationSasl(_) => "scram-sha-256",
            _ => bail!("the server wants a way of logging in that is not supported, such as GSSAPI; allow a password"),
        };
        ensure!(
            self.target.methods.contains(&method),
            "the server's way of logging in is {method}, which require_auth forbids"
        );
        ensure!(method == "scram-sha-256" || self.target.channel_binding != ChannelBinding::Require, UNBOUND);
        if method == "none" {
            return Ok(());
        }
        let password =
            self.host.password.as_ref().map_err(|why| anyhow!("the server wants a password; {why}"))?.as_bytes();
        match request {
            Message::AuthenticationSasl(offer) => self.scram(&offer, password).await?,
            Message::AuthenticationMd5Password(body) => {
                let hash = md5_hash(self.target.user.as_bytes(), password, body.salt());
                self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
            }
            _ => self.send(|out| frontend::password_message(password, out)).await?,
        }
        ensure!(matches!(self.receive().await?, Message::AuthenticationOk), OUT_OF_TURN);
        Ok(())
    }

    async fn scram(&mut self, offer: &AuthenticationSaslBody, password: &[u8]) -> anyhow::Result<()> {
        let offers = |wanted| offer.mechanisms().any(|mechanism| Ok(mechanism == wanted));
        let wish = self.target.channel_binding;
        let (mechanism, binding) = match self.end_point.take().filter(|_| wish != ChannelBinding::Disable) {
            Some(hash) if offers(sasl::SCRAM_SHA_256_PLUS)? => {
                (sasl::SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
            }
            _ if wish == ChannelBinding::Require => bail!(UNBOUND),
            _ if !offers(sasl::SCRAM_SHA_256)? => bail!("the server wants OAuth or the like, which is not supported"),
            Some(_) => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
            None => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
        };
        let unproven = |error| anyhow!("the server did not prove that it knows the password: {error}");
        let mut scram = sasl::ScramSha256::new(password, binding);
        self.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out)).await?;
        let Message::AuthenticationSaslContinue(challenge) = self.receive().await? else { bail!(OUT_OF_TURN) };
        scram.update(challenge.data()).map_err(unproven)?;
        self.send(|out| frontend::sasl_response(scram.message(), out)).await?;
        let Message::AuthenticationSaslFinal(proof) = self.receive().await? else { bail!(OUT_OF_TURN) };
        scram.finish(proof.data()).map_err(unproven)
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> std::io::Result<()> {
        let mut out = BytesMut::new();
        write(&mut out)?;
        self.socket.write_all(&out).await?;
        self.socket.flush().await
    }

    async fn receive(&mut self) -> anyhow::Result<Message> {
        loop {
            let length = self.input.get(1..5).and_then(|bytes| bytes.try_into().ok()).map_or(0, u32::from_be_bytes);
            ensure!(length as usize <= MAX_MESSAGE_BYTES, "the answer is not from Postgres; check the port");
            match Message::parse(&mut self.input)? {
                Some(Message::ErrorResponse(body)) => return Err(Error::Server(ServerError::parse(&body)?).into()),
                Some(Message::NoticeResponse(_)) => {}
                Some(message) => return Ok(message),
                None if self.socket.read_buf(&mut self.input).await? > 0 => {}
                None => return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into()),
            }
        }
    }
}

const UNBOUND: &str = "the server did not use channel binding, which channel_binding=require asks for";
const OUT_OF_TURN: &str = "the server broke off the exchange of passwords";
