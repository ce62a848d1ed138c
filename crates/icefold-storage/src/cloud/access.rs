//! Hands the way to a table's stores on to another process.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use icefold_base::Result;
use icefold_base::config::Config;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Granted, Stores};

/// The properties that stores are made from. The catalog's own credentials are not among them.
const STORAGE_PREFIXES: [&str; 8] =
    ["s3.", "client.", "http-client.", "gcs.", "adls.", "hadoop.", "hdfs.", "ssl.cabundle"];

/// Storage properties, with their credentials. It shows only their names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Access {
    base: Config,
    granted: Granted,
}

fn for_storage(config: &Config) -> Config {
    config.only(&STORAGE_PREFIXES)
}

impl Stores {
    /// With vended credentials renewed if they are due.
    pub(crate) async fn access(&self) -> Access {
        let (base, Granted { config, by_prefix }) = self.grant.current().await;
        let by_prefix = by_prefix.into_iter().map(|(prefix, config)| (prefix, for_storage(&config))).collect();
        Access { base: for_storage(base), granted: Granted { config: for_storage(&config), by_prefix } }
    }
}

/// Makes stores from what other processes hand on, and keeps the connections of the latest.
#[derive(Debug, Default)]
pub struct HandedOn(Mutex<Option<(Config, Arc<Stores>)>>);

impl HandedOn {
    /// `renew` fetches `access` again, before its credentials expire.
    pub fn stores(
        &self,
        access: Access,
        renew: impl Fn() -> BoxFuture<'static, Result<Access>> + Send + Sync + 'static,
    ) -> Arc<Stores> {
        let mut latest = self.0.lock();
        latest.take_if(|(base, _)| *base != access.base);
        let (_, stores) = latest.get_or_insert_with(|| (access.base.clone(), Arc::new(Stores::new(&access.base.0))));
        let renew = move || renew().map(|access| Ok(access?.granted)).boxed();
        Arc::new(stores.with_grant(access.granted, Box::new(renew)))
    }
}
