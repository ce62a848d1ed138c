//! A connection's messages, in and out.

use std::collections::VecDeque;
use std::task::Poll;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use icefold_base::{ErrorKind, error};
use pgwire::error::ErrorInfo;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec};
use tokio_util::codec::Framed;

use crate::failure::{Failure, Kind, Result};
use crate::session::{MAX_REQUEST_BYTES, too_large};

/// A request somewhat over the limit is read whole, so that its sender hears why it is refused.
const MAX_BUFFERED_BYTES: usize = 16 * MAX_REQUEST_BYTES;
const MAX_READ_AHEAD: usize = 8;

/// For this long a client may leave a statement's rows unread, and so keep its place from others.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_mins(5);

type Socket = Framed<MaybeTls, PgWireMessageServerCodec<()>>;

pub(super) struct Wire {
    pub(super) socket: Socket,
    /// Whether the statement goes on once the client has said goodbye. One that writes does, as in PostgreSQL.
    pub(super) finishes_for_leaver: bool,
    /// What came while a statement was running.
    ahead: VecDeque<PgWireFrontendMessage>,
}

impl Wire {
    pub(super) fn new(socket: Socket) -> Self {
        Self { socket, finishes_for_leaver: false, ahead: VecDeque::new() }
    }

    /// `None` once the client has gone, or has sent what is no message.
    pub(super) async fn receive(&mut self) -> Option<PgWireFrontendMessage> {
        match self.ahead.pop_front() {
            None => self.read().await,
            early => early,
        }
    }

    async fn read(&mut self) -> Option<PgWireFrontendMessage> {
        let read = std::future::poll_fn(|context| match self.socket.poll_next_unpin(context) {
            Poll::Pending if self.socket.read_buffer().len() > MAX_BUFFERED_BYTES => Poll::Ready(Err(too_large())),
            polled => polled.map(Ok),
        });
        match read.await {
            Ok(message) => message?.ok(),
            Err(failure) => {
                self.close_with(describe("FATAL", &failure)).await;
                None
            }
        }
    }

    /// Does `work`, and drops it if the client goes away meanwhile.
    pub(super) async fn while_connected<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let gone = async {
            while self.ahead.len() < MAX_READ_AHEAD {
                match self.ahead.back() {
                    Some(PgWireFrontendMessage::Terminate(_)) if self.finishes_for_leaver => break,
                    Some(PgWireFrontendMessage::Terminate(_)) => return,
                    _ => {}
                }
                let Some(message) = self.read().await else { return };
                self.ahead.push_back(message);
            }
            std::future::pending().await
        };
        tokio::select! { biased; done = work => done, () = gone => Err(Failure::cancelled()) }
    }

    /// Buffers a message. It waits while the client is behind, which is what holds a large result back.
    pub(super) async fn send(&mut self, message: PgWireBackendMessage) -> Result<()> {
        in_time(self.socket.feed(message)).await
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        in_time(self.socket.flush()).await
    }

    pub(super) async fn notify(&mut self, message: String) -> Result<()> {
        self.send(PgWireBackendMessage::NoticeResponse(ErrorInfo::new("NOTICE".into(), "00000".into(), message).into()))
            .await
    }

    pub(super) async fn close_with(&mut self, error: ErrorInfo) {
        self.send(PgWireBackendMessage::ErrorResponse(error.into())).await.ok();
        self.socket.close().await.ok();
    }
}

async fn in_time(write: impl Future<Output = std::io::Result<()>>) -> Result<()> {
    let written = tokio::time::timeout(IDLE_TIMEOUT, write).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    Ok(written.map_err(|cause| error!(Cancelled, "cannot answer: {cause}"))?)
}

/// A failure with its SQLSTATE.
pub(super) fn describe(severity: &str, failure: &Failure) -> ErrorInfo {
    let code = match failure.kind {
        Kind::Unauthorized => "28000",
        Kind::ReadOnly => "25006",
        Kind::InFailedBlock => "25P02",
        Kind::TooSlow => "57014",
        Kind::TooLarge => "54000",
        Kind::Busy | Kind::Repeated => "53000",
        Kind::Engine(ErrorKind::Invalid) if failure.place.is_some() => "42601",
        Kind::Engine(ErrorKind::Invalid) => "42000",
        Kind::Engine(ErrorKind::NotFound) => "42704",
        Kind::Engine(ErrorKind::AlreadyExists) => "42710",
        Kind::Engine(ErrorKind::Unsupported) => "0A000",
        Kind::Engine(ErrorKind::Denied) => "42501",
        Kind::Engine(ErrorKind::Conflict) => "40001",
        Kind::Engine(ErrorKind::CommitUnknown) => "40003",
        Kind::Engine(ErrorKind::Resources) => "53200",
        Kind::Engine(ErrorKind::Cancelled) => "57014",
        Kind::Engine(ErrorKind::Internal) => "XX000",
        Kind::Engine(_) => "58000",
    };
    let place = failure.place.map_or(String::new(), |(line, column)| format!(" (line {line}, column {column})"));
    // A zero byte would end the field.
    ErrorInfo::new(severity.into(), code.into(), format!("{}{place}", failure.message.replace('\0', " ")))
}
