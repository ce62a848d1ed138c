//! Accepts connections, for both ports.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::service::Service;

const MAX_CONNECTIONS: usize = 256;
/// For a handshake, a request's headers, or signing in.
pub(crate) const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection has to say goodbye once the server is stopping.
const FAREWELL: Duration = Duration::from_secs(2);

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
