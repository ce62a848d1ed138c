//! Binds the ports of `serve`, `scheduler` and `executor`. None is bound beyond loopback in clear unless that is asked for.

use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::failure::Failure;
use crate::flags::Tls;

impl Tls {
    #[allow(
        deprecated,
        reason = "ring is the provider that the catalogs and stores use, and another would be compiled too"
    )]
    pub fn config(&self) -> Result<Option<ServerConfig>, Failure> {
        let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain
            .map_err(|cause| Failure::new(format!("cannot read --tls-cert {}: {cause}", certificate.display())))?;
        // The parser's own message may quote a line of the key.
        let key = PrivateKeyDer::from_pem_file(key).map_err(|_| {
            Failure::new(format!("cannot read an unencrypted PEM key from --tls-key {}", key.display()))
        })?;
        ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map(Some)
            .map_err(|cause| Failure::new(format!("cannot use --tls-cert with --tls-key: {cause}")))
    }

    /// Binds `address`, which `flag` gave.
    pub async fn bind(&self, address: &str, flag: &str, is_insecure: bool) -> Result<TcpListener, Failure> {
        let failed = |cause| Failure::new(format!("cannot listen on {address}: {cause}; choose another with {flag}"));
        let resolved = Vec::from_iter(tokio::net::lookup_host(address).await.map_err(failed)?);
        if self.tls_cert.is_none() && !is_insecure && !resolved.iter().all(|own| own.ip().to_canonical().is_loopback())
        {
            return Err(Failure::new(format!(
                "{flag} {address} is beyond loopback, where secrets would cross in clear; give --tls-cert and \
                 --tls-key, or --insecure if something else protects the link"
            )));
        }
        TcpListener::bind(&resolved[..]).await.map_err(failed)
    }
}
