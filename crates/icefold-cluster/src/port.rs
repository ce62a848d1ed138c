//! A port of the scheduler or of an executor, which answers only those who show the secret.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, HeaderName};
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use axum::serve::{Listener, ListenerExt};
use icefold_base::{Result, error};
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1024;

/// A socket that is bound, and how its connections are encrypted, if they are.
#[derive(Debug)]
pub struct Port {
    /// The socket.
    pub listener: TcpListener,
    /// The certificate and its key.
    pub tls: Option<ServerConfig>,
}

impl Port {
    pub(crate) fn address(&self) -> Result<SocketAddr> {
        self.listener.local_addr().map_err(|cause| error!(Cluster, "cannot listen: {cause}"))
    }

    /// Serves `routes` to the requests whose `header` is `expected`, or that and then a space.
    pub(crate) async fn serve(self, routes: Router, header: HeaderName, expected: String) -> Result<()> {
        let expected = Arc::<str>::from(expected);
        let guard = move |request: Request, next: Next| {
            let given = request.headers().get(&header).map_or(&[][..], |value| value.as_bytes());
            let (start, rest) = given.split_at(expected.len().min(given.len()));
            let is_known = bool::from(start.ct_eq(expected.as_bytes())) && matches!(rest, [] | [b' ', ..]);
            let is_grpc = request
                .headers()
                .get(CONTENT_TYPE)
                .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
            async move {
                match (is_known, is_grpc) {
                    (true, _) => next.run(request).await,
                    (_, true) => tonic::Status::unauthenticated("the cluster's secret is needed").into_http(),
                    _ => StatusCode::UNAUTHORIZED.into_response(),
                }
            }
        };
        let service = routes.layer(middleware::from_fn(guard)).into_make_service_with_connect_info::<SocketAddr>();
        let served = match self.tls {
            Some(mut config) => {
                config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
                let (acceptor, handshakes) = (Arc::new(config).into(), JoinSet::new());
                let listener = TlsListener { listener: self.listener, acceptor, handshakes };
                axum::serve(listener.tap_io(|stream| drop(stream.get_ref().0.set_nodelay(true))), service).await
            }
            None => axum::serve(self.listener.tap_io(|stream| drop(stream.set_nodelay(true))), service).await,
        };
        served.map_err(|cause| error!(Cluster, "cannot listen: {cause}"))
    }
}

/// Shakes hands in the background, so that a silent peer holds up nobody.
struct TlsListener {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.listener), if self.handshakes.len() < MAX_HANDSHAKES => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => if let Ok(Some(connection)) = ended {
                    return connection;
                },
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
