//! Calls a Metastore, and tells a call that never arrived from one whose answer was lost.

use std::io;
use std::time::{Duration, Instant};

use icefold_base::config::{Config, one_line};
use icefold_base::{Error, Result, error};
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::thrift::{self, Struct};
use crate::exchange::Lost;

const DEFAULT_PORT: u16 = 9083;
/// A connection that has been idle for longer may have been dropped on the way, and is not used again.
const MAX_IDLE: Duration = Duration::from_secs(10);
const TRIES: u32 = 3;

type Connection = BufReader<TcpStream>;

#[derive(Debug)]
pub(super) struct Client {
    catalog: String,
    /// Each as `host:port`, in the order in which they are tried.
    servers: Vec<String>,
    pub(super) user: String,
    groups: Vec<String>,
    connect_timeout: Duration,
    request_timeout: Duration,
    idle: Mutex<Vec<(Instant, Connection)>>,
}

/// A call's result. Its field 0 is what it returned, and any other an exception that it declares.
pub(super) struct Reply(Struct);

impl Reply {
    /// Whether the call threw the exception with this number.
    pub(super) fn threw(&self, exception: i16) -> bool {
        self.0.0.contains_key(&exception)
    }

    /// The result, unless the call threw.
    pub(super) fn returned(self) -> Result<Struct> {
        match self.0.0.keys().find(|&&field| field != 0) {
            Some(&thrown) => Err(refusal(&self.0.part(thrown).text(1))),
            None => Ok(self.0),
        }
    }
}

fn refusal(message: &str) -> Error {
    error!(Catalog, "the Metastore refused: {}", one_line(message))
}

impl Client {
    pub(super) fn new(catalog: &str, config: &Config) -> Result<Self> {
        let server = |uri: &str| {
            let url = url::Url::parse(uri.trim()).ok().filter(|url| url.scheme() == "thrift")?;
            Some(format!("{}:{}", url.host_str()?, url.port().unwrap_or(DEFAULT_PORT)))
        };
        let servers = config.get(&["uri"]).unwrap_or_default().split(',').map(server).collect::<Option<_>>();
        let ambient = ["HADOOP_USER_NAME", "USER", "USERNAME"].iter().find_map(|name| std::env::var(name).ok());
        let mut identity =
            config.get(&["ugi"]).or(ambient.as_deref()).unwrap_or("icefold").split(':').map(String::from);
        Ok(Self {
            catalog: catalog.into(),
            servers: servers.ok_or_else(|| error!(Invalid, "its uri must be like thrift://host:9083"))?,
            user: identity.next().unwrap_or_default(),
            groups: identity.collect(),
            connect_timeout: config.seconds("hive.connect-timeout", 3)?,
            request_timeout: config.seconds("hive.request-timeout", 600)?,
            idle: Mutex::default(),
        })
    }

    /// For a call that may be made twice.
    pub(super) async fn ask(&self, method: &str, arguments: Struct) -> Result<Reply> {
        let mut tries = 0;
        loop {
            tries += 1;
            match self.send(method, &arguments).await {
                Err(_) if tries < TRIES => tokio::time::sleep(Duration::from_millis(100 << tries)).await,
                reply => return Ok(reply?),
            }
        }
    }

    /// Makes a call once.
    pub(super) async fn send(&self, method: &str, arguments: &Struct) -> Result<Reply, Lost> {
        let idle = {
            let mut idle = self.idle.lock();
            idle.retain(|own| own.0.elapsed() < MAX_IDLE);
            idle.pop()
        };
        let mut connection = match idle {
            Some((_, connection)) => connection,
            None => self.connect().await?,
        };
        let lost = |error| Lost { error, may_have_arrived: true };
        let reply = self.exchange(&mut connection, method, arguments).await;
        let reply = reply.map_err(|cause| lost(error!(Catalog, "no answer from the Metastore: {cause}")))?;
        let result = reply.map_err(|thrown| lost(refusal(&thrown.to_string())))?;
        self.idle.lock().push((Instant::now(), connection));
        Ok(Reply(result))
    }

    async fn exchange(&self, to: &mut Connection, method: &str, arguments: &Struct) -> io::Result<io::Result<Struct>> {
        let both = async {
            to.write_all(&thrift::call(method, arguments)).await?;
            thrift::read_reply(to).await
        };
        timeout(self.request_timeout, both).await?
    }

    async fn connect(&self) -> Result<Connection> {
        let mut failures = Vec::new();
        for server in &self.servers {
            let open = async {
                let stream = timeout(self.connect_timeout, TcpStream::connect(server)).await??;
                stream.set_nodelay(true)?;
                let mut connection = BufReader::new(stream);
                // The server makes folders as this user. One that will not still takes other calls, as with Java.
                let identity = Struct::default().with(1, self.user.as_str()).with(2, &self.groups[..]);
                let greeted = self.exchange(&mut connection, "set_ugi", &identity).await;
                greeted.map(|_| connection).map_err(|cause| {
                    io::Error::other(format!("{cause}; one that asks for Kerberos, TLS or HTTP is not supported"))
                })
            };
            match open.await {
                Ok(connection) => return Ok(connection),
                Err(cause) => failures.push(format!("{server}: {cause}")),
            }
        }
        Err(error!(Catalog, "catalog {}: cannot reach the Metastore at {}", self.catalog, failures.join("; nor at ")))
    }
}
