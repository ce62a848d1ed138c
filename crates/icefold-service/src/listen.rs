//! Sockets and TLS, for both ports.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use icefold_table::{Result, error};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::service::Service;

const MAX_CONNECTIONS: usize = 256;
/// For a handshake, a request's headers, or signing in.
pub(crate) const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection has to say goodbye once the server is stopping.
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) async fn bind(address: &Option<String>, flag: &str) -> Result<Option<(TcpListener, SocketAddr)>> {
    let Some(address) = address else { return Ok(None) };
    let bound = TcpListener::bind(address).await.and_then(|listener| listener.local_addr().map(|own| (listener, own)));
    bound.map(Some).map_err(|cause| error!(Invalid, "cannot listen on {address}: {cause}; choose another with {flag}"))
}

#[allow(
    deprecated,
    reason = "ring is the provider that the catalogs and stores use, and another would be compiled too"
)]
pub(crate) fn tls(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.map_err(|cause| error!(Invalid, "cannot read --tls-cert {}: {cause}", certificate.display()))?;
    // The parser's own message may quote a line of the key.
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|_| error!(Invalid, "cannot read an unencrypted PEM key from --tls-key {}", key.display()))?;
    let config = ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|cause| error!(Invalid, "cannot use --tls-cert with --tls-key: {cause}"))?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// Gives each connection a task of its own until the service stops. Those past the limit are closed at once.
pub(crate) async fn accept<F>(service: &Service, listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output: Send> + Send + 'static,
{
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Some(accepted) = service.stopping.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) = accepted else {
            // Most likely out of file descriptors, which only time mends.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(place) = places.clone().try_acquire_owned() else { continue };
        let (connection, stopping) = (serve(stream), service.stopping.clone());
        service.tasks.spawn(async move {
            let overdue = async {
                stopping.cancelled().await;
                tokio::time::sleep(FAREWELL).await;
            };
            tokio::select! { _ = connection => {}, () = overdue => {} }
            drop(place);
        });
    }
}
