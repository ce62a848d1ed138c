//! The PostgreSQL port. pgwire gives the messages, TLS and SCRAM. Its query handlers are not used: they hold a
//! portal's whole result in memory, and cannot cancel a statement once it is giving rows.

mod catalog;
mod command;
mod connection;
mod extended;
mod parameters;
mod rows;
mod startup;
mod transaction;
mod wire;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use pgwire::api::auth::sasl::SASLAuthStartupHandler;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramAuth, gen_salted_password};
use pgwire::api::auth::{AuthSource, DefaultServerParameterProvider, LoginInfo, Password, StartupHandler};
use pgwire::api::{ClientInfo, PgWireConnectionState};
use pgwire::error::{ErrorInfo, PgWireResult};
use pgwire::messages::PgWireFrontendMessage;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::connection::Connection;
use self::startup::Startup;
use self::wire::{Wire, describe};
use crate::failure::{Failure, Result};
use crate::listen::{GREETING_TIMEOUT, accept};
use crate::service::Service;
use crate::session::Session;

/// Drivers decide by this what they may send.
const SERVER_VERSION: &str = concat!("16.0 (Icefold ", env!("CARGO_PKG_VERSION"), ")");

/// Cancels whatever a connection is doing at the moment.
type Interrupt = Mutex<CancellationToken>;

struct Port {
    service: Arc<Service>,
    tls: Option<TlsAcceptor>,
    password: Arc<Salted>,
    /// By the keys that cancel requests carry.
    connections: Mutex<HashMap<(i32, Bytes), Weak<Interrupt>>>,
}

/// The token, which is every user's password.
struct Salted(Password);

impl std::fmt::Debug for Salted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Salted")
    }
}

#[async_trait]
impl AuthSource for Salted {
    async fn get_password(&self, _login: &LoginInfo) -> PgWireResult<Password> {
        Ok(self.0.clone())
    }
}

pub(crate) async fn serve(service: Arc<Service>, listener: TcpListener, tls: Option<TlsAcceptor>, token: String) {
    let salt = rand::random::<[u8; 16]>();
    let password =
        Arc::new(Salted(Password::new(Some(salt.into()), gen_salted_password(&token, &salt, SCRAM_ITERATIONS))));
    let port = Arc::new(Port { service: service.clone(), tls, password, connections: Mutex::default() });
    accept(&service, listener, |stream| port.clone().converse(stream)).await;
}

impl Port {
    async fn converse(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        let (wire, session, startup) = tokio::time::timeout(GREETING_TIMEOUT, self.sign_in(stream)).await.ok()??;
        let interrupt = Arc::<Interrupt>::default();
        {
            let mut connections = self.connections.lock();
            connections.retain(|_, other| other.strong_count() > 0);
            let (pid, key) = wire.socket.pid_and_secret_key();
            connections.insert((pid, key.to_bytes()), Arc::downgrade(&interrupt));
        }
        Connection::new(wire, session, startup).run(&self.service.stopping, &interrupt).await
    }

    async fn session_for(&self, startup: &Startup) -> Result<Session> {
        let session = Session::new(&self.service, "postgres")?;
        for statement in &startup.statements {
            session.set_up(statement).await?;
        }
        Ok(session)
    }

    /// The connection once it has shown the token, its session, and its settings. Anything else ends it.
    async fn sign_in(&self, stream: TcpStream) -> Option<(Wire, Session, Startup)> {
        let mut wire = Wire::new(pgwire::tokio::server::negotiate_tls(stream, self.tls.clone()).await.ok()??);
        let mut parameters = DefaultServerParameterProvider::default();
        (parameters.server_version, parameters.time_zone) = (SERVER_VERSION.into(), "UTC".into());
        (parameters.date_style, parameters.is_superuser) = ("ISO, YMD".into(), false);
        parameters.default_transaction_read_only = self.service.options.is_read_only;
        let handler =
            SASLAuthStartupHandler::new(Arc::new(parameters)).with_scram(ScramAuth::new(self.password.clone()));
        let refusal = |code: &str, message: &str| ErrorInfo::new("FATAL".into(), code.into(), message.into());
        let (mut has_started, mut startup) = (false, Startup::default());
        while !matches!(wire.socket.state(), PgWireConnectionState::ReadyForQuery) {
            let refused = match wire.receive().await? {
                PgWireFrontendMessage::CancelRequest(request) => {
                    self.connections
                        .lock()
                        .get(&(request.pid, request.secret_key.to_bytes()))?
                        .upgrade()?
                        .lock()
                        .cancel();
                    return None;
                }
                _ if self.tls.is_some() && !wire.socket.is_secure() => {
                    refusal("28000", "this server requires TLS; connect with sslmode=require")
                }
                message @ (PgWireFrontendMessage::Startup(_) | PgWireFrontendMessage::PasswordMessageFamily(_)) => {
                    if let PgWireFrontendMessage::Startup(first) = &message {
                        startup = or_close(&mut wire, Startup::of(&first.parameters).map_err(Failure::from)).await?;
                    }
                    match handler.on_startup(&mut wire.socket, message).await {
                        Ok(()) => {
                            has_started = true;
                            continue;
                        }
                        Err(_) if has_started => {
                            refusal("28P01", "password authentication failed; the password is the token")
                        }
                        Err(cause) => refusal("08P01", &cause.to_string()),
                    }
                }
                _ => refusal("08P01", "sign in first"),
            };
            wire.close_with(refused).await;
            return None;
        }
        // Only now, since a namespace's name is not for strangers to try.
        let session = or_close(&mut wire, self.session_for(&startup).await).await?;
        Some((wire, session, startup))
    }
}

async fn or_close<T>(wire: &mut Wire, outcome: Result<T>) -> Option<T> {
    if let Err(failure) = &outcome {
        wire.close_with(describe("FATAL", failure)).await;
    }
    outcome.ok()
}
