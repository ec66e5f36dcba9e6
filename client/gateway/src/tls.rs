//! TLS termination, with a certificate authority whose key exists only in this process's memory.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cordon_api::{Error, ErrorKind, Result};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::server::Stream;

const MAX_CACHED_HOSTS: u64 = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// X.509's limit for a common name.
const MAX_COMMON_NAME_BYTES: usize = 64;

pub fn create_crypto_provider() -> CryptoProvider {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster")]
    rustls::crypto::ring::default_provider()
}

pub struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    acceptors: moka::sync::Cache<String, TlsAcceptor>,
}

impl CertificateAuthority {
    /// The process's authority, created on first use. The download proxy and the package gate
    /// share it, because cargo trusts a single bundle for both.
    pub fn get_instance() -> Result<&'static Self> {
        static INSTANCE: LazyLock<Result<CertificateAuthority, rcgen::Error>> =
            LazyLock::new(CertificateAuthority::generate);
        INSTANCE.as_ref().map_err(|error| {
            Error::new(ErrorKind::Runtime, format!("cannot create a CA certificate: {error}"))
        })
    }

    fn generate() -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Cordon ephemeral CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            acceptors: moka::sync::Cache::new(MAX_CACHED_HOSTS),
        })
    }

    pub fn get_certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    /// Completes a handshake as `host`, whatever name the client sends.
    pub async fn accept_tls<S: Stream>(&self, host: &str, stream: S) -> io::Result<TlsStream<S>> {
        let acceptor = self.acceptors.try_get_with_by_ref(host, || self.create_acceptor(host));
        let acceptor = acceptor.map_err(io::Error::other)?;
        tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await?
    }

    fn create_acceptor(&self, host: &str) -> io::Result<TlsAcceptor> {
        let mut params = CertificateParams::new([host.to_owned()]).map_err(io::Error::other)?;
        params
            .distinguished_name
            .push(DnType::CommonName, format!("{host:.MAX_COMMON_NAME_BYTES$}"));
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python verifies with X509_STRICT since 3.13, which requires this extension.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(io::Error::other)?;
        let mut config = ServerConfig::builder_with_provider(Arc::new(create_crypto_provider()))
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key.into())
            .map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(Arc::new(config).into())
    }
}
