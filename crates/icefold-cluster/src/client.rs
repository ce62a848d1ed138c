//! A session's connection to a cluster.

use std::sync::Arc;

use icefold_base::Result;
use tokio_util::task::TaskTracker;

use crate::Security;
use crate::codec::Codec;
use crate::link::Link;

#[derive(Debug, Clone)]
pub(crate) struct Client {
    pub(crate) link: Link,
    pub(crate) codec: Arc<Codec>,
    /// The session's, which it waits for before it exits.
    pub(crate) tasks: TaskTracker,
}

impl Client {
    pub(crate) async fn connect(address: &str, security: &Security, tasks: TaskTracker) -> Result<Self> {
        let link = Link::new(address, security)?;
        link.overview().await?;
        Ok(Self { link, codec: Arc::new(Codec::new()), tasks })
    }
}
