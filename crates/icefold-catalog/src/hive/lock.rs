//! The lock that Iceberg's writers take on a table around a commit.

use std::time::{Duration, Instant};

use icefold_base::{Result, bail, error};
use icefold_table::TableName;

use super::client::Client;
use super::named;
use super::thrift::Struct;

const EXCLUSIVE: i32 = 3;
const OF_TABLE: i32 = 2;
/// `DataOperationType.NO_TXN`.
const NO_TRANSACTION: i32 = 6;
const ACQUIRED: i64 = 1;
const WAITING: i64 = 2;
/// As in Java.
const MAX_WAIT: Duration = Duration::from_secs(180);
/// A server lets go of a lock after five minutes without one, unless it is set up otherwise.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(20);

/// A lock that was asked for. It must be released, whether or not it was ever held.
pub(super) struct Lock<'a> {
    client: &'a Client,
    id: i64,
    state: Option<i64>,
}

impl<'a> Lock<'a> {
    pub(super) async fn request(client: &'a Client, table: &TableName) -> Result<Self> {
        let agent = format!("Icefold-{}", uuid::Uuid::new_v4());
        let component = Struct::default().with(1, EXCLUSIVE).with(2, OF_TABLE).with(6, NO_TRANSACTION);
        let component = component.with(3, table.namespace.as_str()).with(4, table.name.as_str());
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "unknown".into());
        let request = Struct::default().with(1, vec![component]).with(3, client.user.as_str());
        let request = request.with(4, host.as_str()).with(5, agent.as_str());
        match client.send("lock", &Struct::default().with(1, request)).await {
            Ok(reply) => {
                let given = reply.returned()?.part(0);
                let id = given.number(1).ok_or_else(|| error!(Catalog, "the Metastore gave no lock"))?;
                Ok(Self { client, id, state: given.number(2) })
            }
            // One that nobody knows of would keep every writer out until it times out.
            Err(lost) if lost.may_have_arrived => {
                let locks = client.ask("show_locks", Struct::default().with(1, named(table))).await?;
                let own = locks.returned()?.part(0).parts(1).into_iter().find(|own| own.text(13) == agent);
                let id = own.and_then(|own| own.number(1)).ok_or(lost.error)?;
                Ok(Self { client, id, state: Some(WAITING) })
            }
            Err(lost) => Err(lost.error),
        }
    }

    fn arguments(&self) -> Struct {
        Struct::default().with(1, Struct::default().with(1, self.id))
    }

    /// Waits until it is held. False if the server has let go of it.
    pub(super) async fn acquire(&mut self) -> Result<bool> {
        const NO_SUCH_LOCK: i16 = 3;
        let (started, mut pause) = (Instant::now(), Duration::from_millis(20));
        while self.state == Some(WAITING) {
            if started.elapsed() > MAX_WAIT {
                bail!(Conflict, "another writer has kept its lock for three minutes; see SHOW LOCKS in Hive");
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(Duration::from_secs(2));
            let reply = self.client.ask("check_lock", self.arguments()).await?;
            self.state = if reply.threw(NO_SUCH_LOCK) { None } else { reply.returned()?.part(0).number(2) };
        }
        Ok(self.state == Some(ACQUIRED))
    }

    /// Keeps it for another while. False if the server has let go of it.
    pub(super) async fn heartbeat(&self) -> Result<bool> {
        const NO_SUCH_LOCK: i16 = 1;
        let reply = self.client.ask("heartbeat", self.arguments()).await?;
        if reply.threw(NO_SUCH_LOCK) { Ok(false) } else { reply.returned().map(|_| true) }
    }

    /// Does `work` with heartbeats beside it, and says whether all of those found the lock.
    pub(super) async fn kept_during<T>(&self, work: impl Future<Output = T>) -> (T, bool) {
        let mut was_kept = true;
        let beat = async {
            loop {
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                was_kept &= self.heartbeat().await.unwrap_or(false);
            }
        };
        let done = tokio::select! {
            done = work => done,
            never = beat => never,
        };
        (done, was_kept)
    }

    /// One that cannot be released times out.
    pub(super) async fn release(self) {
        self.client.ask("unlock", self.arguments()).await.ok();
    }
}
