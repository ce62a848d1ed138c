//! Every file that Icefold reads or writes goes through [`Storage`], to an `object_store`.
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold). Only what that crate re-exports is a stable API.

mod cache;
pub mod canonical;
pub mod cloud;
mod delete;
mod fence;
pub mod http;
mod inputs;
mod list;
mod location;
mod new_files;
mod source;

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
pub use cache::Cache;
pub use cloud::{Access, HandedOn, Stores};
pub use fence::Fence;
use icefold_base::file_name::FileName;
use icefold_base::settings::{self, Scope, Work};
use icefold_base::{Error, Result, error};
pub use inputs::natural_key;
pub use inputs::{Downloads, Input};
pub use list::Listed;
pub use location::absolute;
pub use location::{absolute_location, local_path};
pub use new_files::Upload;
pub use new_files::{Announce, NewFiles};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMultipartOptions};
pub use source::Traffic;
pub use source::{Ranges, Source};
use url::Url;

type FindStore = dyn Fn(&Url) -> Option<Arc<dyn ObjectStore>> + Send + Sync;

/// Reaches files by the locations that table metadata gives for them.
#[derive(Clone)]
pub struct Storage {
    find_store: Arc<FindStore>,
    /// For the roots that `find_store` has nothing for.
    stores: Arc<Stores>,
    cache: Arc<OnceLock<Cache>>,
    traffic: Arc<Traffic>,
    fence: Option<Arc<Fence>>,
}

/// A location, resolved.
struct Object {
    store: Arc<dyn ObjectStore>,
    put_options: PutMultipartOptions,
    deletes: Option<Arc<dyn cloud::SingleDeletes>>,
    path: Path,
    /// Set for the local file system, which needs syncing.
    local: Option<PathBuf>,
}

impl Storage {
    /// Storage that asks `find_store` for the store of each `scheme://authority`, and else sets one up itself.
    pub fn new(find_store: impl Fn(&Url) -> Option<Arc<dyn ObjectStore>> + Send + Sync + 'static) -> Self {
        let stores = Arc::new(Stores::new(&Default::default()));
        Self { find_store: Arc::new(find_store), stores, cache: Arc::default(), traffic: Arc::default(), fence: None }
    }

    /// Storage with a local file system of its own.
    pub fn local() -> Self {
        let store: Arc<dyn ObjectStore> = Arc::new(LocalFileSystem::new());
        Self::new(move |url| (url.scheme() == "file").then(|| store.clone()))
    }

    /// The same, with other settings for the stores that it sets up.
    pub fn with_stores(self, stores: Arc<Stores>) -> Self {
        Self { stores, ..self }
    }

    /// The same, reading object stores through `cache` once that is set.
    pub fn with_cache(self, cache: Arc<OnceLock<Cache>>) -> Self {
        Self { cache, ..self }
    }

    /// The same, counting from zero.
    pub fn counted_apart(self) -> Self {
        Self { traffic: Arc::default(), ..self }
    }

    /// What another process needs to reach the same stores, apart from those of `find_store`.
    pub async fn access(&self) -> Access {
        self.stores.access().await
    }

    /// What has been read from object stores.
    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    async fn resolve(&self, location: &str) -> Result<Object> {
        self.check_allowed(location)?;
        let location::Parsed { root, url, path, local } = location::parse(location)?;
        let cloud::Store { objects: store, put_options, deletes } = match (self.find_store)(&url) {
            Some(store) => store.into(),
            None => self.stores.store(&root, location).await?,
        };
        Ok(Object { store, put_options, deletes, path, local })
    }

    /// The same, for a table that has `properties`.
    pub fn for_table(&self, properties: &HashMap<String, String>) -> Self {
        self.clone().with_stores(self.stores.for_table(properties))
    }

    /// The catalog's properties that hold at `location`.
    pub fn properties_at(&self, location: &str) -> HashMap<String, String> {
        self.stores.config_at(location).0
    }

    /// Fails unless files can be written at `location` at all, and as the properties ask.
    pub fn check_reachable(&self, location: &str) -> Result<()> {
        self.check(location, Work::Write)
    }

    /// Fails if `location` cannot be reached, or a property stops `work` there.
    pub fn check(&self, location: &str, work: Work) -> Result<()> {
        self.check_allowed(location)?;
        let parsed = location::parse(location)?;
        settings::check(Scope::Catalog, work, &self.properties_at(location))?;
        let checked =
            (self.find_store)(&parsed.url).map_or_else(|| self.stores.check(&parsed.root, location, work), |_| Ok(()));
        checked.map_err(|cause| cause.context(format_args!("cannot reach {location}")))
    }

    /// A whole file.
    pub async fn read(&self, location: &str) -> Result<Bytes> {
        let object = self.resolve(location).await?;
        let key = self.cache_key(location);
        if let Some(kept) = self.cached(key.as_deref()).await? {
            return Ok(kept);
        }
        let read = async { object.store.get(&object.path).await?.bytes().await };
        let bytes = read.await.map_err(|cause| failed("read", location, &cause))?;
        if object.local.is_none() {
            self.fetched(key.as_deref(), &bytes).await?;
        }
        Ok(bytes)
    }

    /// What the file is called in the cache, if it goes through one.
    fn cache_key(&self, location: &str) -> Option<String> {
        self.cache.get().filter(|_| local_path(location).is_none() && has_unique_name(location))?;
        Some(format!("{} {location}", self.stores.endpoint(location)))
    }

    async fn cached(&self, key: Option<&str>) -> Result<Option<Bytes>> {
        let Some((cache, key)) = self.cache.get().zip(key) else { return Ok(None) };
        let found = cache.get(key).await?;
        (if found.is_some() { &self.traffic.cache_hits } else { &self.traffic.cache_misses }).add(1);
        self.traffic.bytes_from_cache.add(found.as_ref().map_or(0, |bytes| bytes.len() as u64));
        Ok(found)
    }

    async fn fetched(&self, key: Option<&str>, bytes: &Bytes) -> Result<()> {
        self.traffic.bytes_fetched.add(bytes.len() as u64);
        match self.cache.get().zip(key) {
            Some((cache, key)) => cache.put(key, bytes).await,
            None => Ok(()),
        }
    }

    /// Whether there is such a file.
    pub async fn exists(&self, location: &str) -> Result<bool> {
        let object = self.resolve(location).await?;
        match object.store.head(&object.path).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(cause) => Err(failed("read", location, &cause)),
        }
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Storage")
    }
}

/// Only a name with something like a UUID in it is sure never to be used for other bytes.
fn has_unique_name(location: &str) -> bool {
    let name = location.rsplit('/').next().unwrap_or(location);
    let mut runs = name.split(|c: char| !c.is_ascii_hexdigit() && c != '-');
    FileName::of(name).is_some() || runs.any(|run| run.len() >= 32 && run.contains(char::is_alphabetic))
}

fn failed(verb: &str, location: &str, cause: &object_store::Error) -> Error {
    error!(Storage, "cannot {verb} {location}: {}", explain(cause))
}

/// One line. A store's own answer may repeat the request with its signature, so only its code is taken.
fn explain(cause: &object_store::Error) -> String {
    use object_store::Error::*;
    let text = cause.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")).map(|code| code.0);
    let status = text.split_once("status code: ").map(|(_, rest)| rest.split(':').next().unwrap_or(rest));
    match (cause, code.or(status)) {
        (_, Some("NoSuchBucket" | "ContainerNotFound")) => "the bucket does not exist".into(),
        (NotFound { .. }, _) => "there is no such file".into(),
        (PermissionDenied { .. } | Unauthenticated { .. }, answer) => {
            format!("the store refused access ({}); check the credentials", answer.unwrap_or("no reason given"))
        }
        (_, Some(answer)) => format!("the store answered {answer}"),
        _ => {
            let url =
                text.split(' ').find_map(|word| Url::parse(word).ok().filter(|url| url.scheme().starts_with("http")));
            let (reason, is_sent) = (http::root_cause(cause), |_: &Url| !text.contains("remote signing failed"));
            let server =
                url.filter(is_sent).map(|url| format!("no answer from {}: ", url.origin().ascii_serialization()));
            // HDFS answers with a whole stack trace.
            format!("{}{}", server.unwrap_or_default(), reason.split(" at org.").next().unwrap_or_default())
        }
    }
}
