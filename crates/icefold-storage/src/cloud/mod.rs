//! Object stores, set up from the properties that PyIceberg and Java use.
#![cfg_attr(not(all(feature = "s3", feature = "gcs")), allow(dead_code, reason = "the stores share it"))]

mod access;
#[cfg(feature = "s3")]
pub mod aws_credentials;
#[cfg(feature = "azure")]
mod azure;
#[cfg(feature = "azure")]
mod azure_deletes;
mod encryption;
#[cfg(feature = "gcs")]
mod gcs;
mod grant;
#[cfg(feature = "hdfs")]
mod hdfs;
pub mod remote_signing;
#[cfg(feature = "s3")]
mod s3;
pub mod sign_in;
mod signer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use access::{Access, HandedOn};
pub use grant::{Granted, Renew};
use icefold_base::config::Config;
use icefold_base::settings::{self, Scope, Work};
use icefold_base::{Error, Result, bail};
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::{BackoffConfig, ClientOptions, ObjectStore, PutMultipartOptions, RetryConfig};
use parking_lot::Mutex;

use self::grant::Grant;
use crate::http::{self, Trust};

/// The stores of a catalog, or of one table that its catalog hands out credentials for. Each is made on first use.
#[derive(Debug)]
pub struct Stores {
    grant: Arc<Grant>,
    shared: Arc<Shared>,
    /// What one table's own properties say of encryption.
    encryption: Config,
    /// By root, and by the prefix that the credentials are for.
    made: tokio::sync::Mutex<HashMap<(String, String), Store>>,
}

/// An object store, with what its trait has no place for.
#[derive(Debug, Clone)]
pub(super) struct Store {
    pub(super) objects: Arc<dyn ObjectStore>,
    /// The tags and storage class of new files.
    pub(super) put_options: PutMultipartOptions,
    /// Set if files are deleted by this, and not by the store's own batches.
    pub(super) deletes: Option<Arc<dyn SingleDeletes>>,
}

/// Deletes files one by one.
#[async_trait::async_trait]
pub(crate) trait SingleDeletes: std::fmt::Debug + Send + Sync {
    /// A file that is gone already is no failure. The error says what the store answered.
    async fn delete(&self, path: &object_store::path::Path) -> Result<(), String>;
}

impl From<Arc<dyn ObjectStore>> for Store {
    fn from(objects: Arc<dyn ObjectStore>) -> Self {
        Self { objects, put_options: PutMultipartOptions::default(), deletes: None }
    }
}

/// What all tables of a catalog share: its connections, and what takes a request to find out.
#[derive(Debug, Default)]
struct Shared {
    connectors: ByConfig<Connector>,
    #[cfg(feature = "s3")]
    aws_chains: ByConfig<Arc<aws_credentials::Chain>>,
    regions: Mutex<HashMap<String, String>>,
}

/// One of a thing for each set of the properties that it is made from, since a catalog may give each table its own.
#[derive(Debug)]
struct ByConfig<T>(Mutex<Vec<(Config, T)>>);

impl<T> Default for ByConfig<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> ByConfig<T> {
    fn get_or_make(&self, config: Config, make: impl FnOnce(&Config) -> Result<T>) -> Result<T> {
        const KEPT: usize = 64;
        let mut all = self.0.lock();
        if let Some((_, known)) = all.iter().find(|known| known.0 == config) {
            return Ok(known.clone());
        }
        let made = make(&config)?;
        all.insert(0, (config, made.clone()));
        all.truncate(KEPT);
        Ok(made)
    }
}

/// What one store is made from.
struct Site<'a> {
    authority: &'a str,
    config: Config,
    location: &'a str,
    grant: &'a Arc<Grant>,
    shared: &'a Shared,
    connector: Connector,
}

#[derive(Debug, Clone)]
struct Connector {
    usual: reqwest::Client,
    /// The wait for an answer includes sending the request, so large ones need longer.
    for_uploads: reqwest::Client,
}

impl Connector {
    fn new(config: &Config) -> Result<Self> {
        let client = |patience| http::client(config, "s3", patience, Trust::BundleAndSystem);
        Ok(Self { usual: client(1)?, for_uploads: client(10)? })
    }
}

impl HttpConnector for Connector {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Connector {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let client = if request.body().content_length() > 1 << 20 { &self.for_uploads } else { &self.usual };
        HttpService::call(client, request).await
    }
}

fn kind_of(root: &str) -> Result<(Scope, &str)> {
    let (scheme, authority) = root.split_once("://").unwrap_or_default();
    let (kind, feature, is_built) = match scheme.to_lowercase().as_str() {
        "s3" | "s3a" | "s3n" => (Scope::S3, "s3", cfg!(feature = "s3")),
        "gs" | "gcs" => (Scope::Gcs, "gcs", cfg!(feature = "gcs")),
        "abfs" | "abfss" | "wasb" | "wasbs" => (Scope::Azure, "azure", cfg!(feature = "azure")),
        "hdfs" | "viewfs" => (Scope::Hdfs, "hdfs", cfg!(feature = "hdfs")),
        _ => bail!(
            Unsupported,
            "no object store is set up for {root}; the known schemes are file, s3, gs, abfs, wasb, hdfs and viewfs"
        ),
    };
    if is_built { Ok((kind, authority)) } else { Err(Error::left_out(root, feature)) }
}

fn retries() -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(5), base: 2.0 };
    RetryConfig { backoff, max_retries: 10, retry_timeout: Duration::from_secs(180) }
}

impl Stores {
    /// The stores that a catalog's properties describe.
    pub fn new(properties: &HashMap<String, String>) -> Self {
        let grant = Arc::new(Grant::fixed(Config(properties.clone())));
        Self { grant, shared: Arc::default(), encryption: Config::default(), made: Default::default() }
    }

    /// These stores with one table's credentials, which `renew` fetches again.
    pub fn with_grant(&self, granted: Granted, renew: Renew) -> Self {
        Self {
            grant: Arc::new(self.grant.extended(granted, renew)),
            shared: self.shared.clone(),
            encryption: Config::default(),
            made: Default::default(),
        }
    }

    /// These stores for a table that has `properties`, of which only those about encryption count.
    pub(super) fn for_table(self: &Arc<Self>, properties: &HashMap<String, String>) -> Arc<Self> {
        let encryption = encryption::of_table(properties);
        if encryption == self.encryption {
            return self.clone();
        }
        Arc::new(Self { grant: self.grant.clone(), shared: self.shared.clone(), encryption, made: Default::default() })
    }

    /// The properties that hold at `location`.
    pub(super) fn config_at(&self, location: &str) -> Config {
        // Encryption that is refused stops writes, and must not stop reads.
        let usable = Some(&self.encryption).filter(|own| encryption::check_of_table(own).is_ok());
        self.grant.with_layer_at(usable.unwrap_or(&Config::default()), location)
    }

    /// Fails if `root` has no store, or a property of it stops `work`.
    pub(super) fn check(&self, root: &str, location: &str, work: Work) -> Result<()> {
        let (kind, authority) = kind_of(root)?;
        let mut config = self.config_at(location);
        config.0.retain(|key, _| key.strip_prefix("s3.access-points.").is_none_or(|bucket| bucket == authority));
        if kind == Scope::S3 && work == Work::Write {
            encryption::check_of_table(&self.encryption)?;
            encryption::Encryption::of(&config)?;
        }
        settings::check(kind, work, &config.0)
    }

    /// What tells this bucket from one of the same name on another server.
    pub(super) fn endpoint(&self, location: &str) -> String {
        let keys = ["s3.endpoint", "gcs.service.host", "adls.blob-storage-authority"];
        self.grant.at(location).get(&keys).unwrap_or_default().into()
    }

    /// The store of `root`, which is `scheme://authority`, that can reach `location`.
    pub(super) async fn store(&self, root: &str, location: &str) -> Result<Store> {
        let (key, mut made) = ((root.to_owned(), self.grant.prefix_of(location)), self.made.lock().await);
        if let Some(store) = made.get(&key) {
            return Ok(store.clone());
        }
        let ((kind, authority), config) = (kind_of(root)?, self.config_at(location));
        self.check(root, location, Work::Any)?;
        let connector = self.shared.connectors.get_or_make(config.only(&http::CLIENT_PROPERTIES), Connector::new)?;
        let site = Site { authority, config, location, grant: &self.grant, shared: &self.shared, connector };
        let store: Result<Store> = match kind {
            #[cfg(feature = "s3")]
            Scope::S3 => s3::store(site).await,
            #[cfg(feature = "gcs")]
            Scope::Gcs => gcs::store(site).map(Store::from),
            #[cfg(feature = "azure")]
            Scope::Azure => azure::store(site),
            #[cfg(feature = "hdfs")]
            Scope::Hdfs => hdfs::store(root, &site.config).map(Store::from),
            _ => Err(icefold_base::error!(Internal, "no store is built in for {}", site.location)),
        };
        let store = store.map_err(|cause| cause.context(format_args!("cannot use {root}")))?;
        Ok(made.entry(key).or_insert(store).clone())
    }
}

fn built(store: object_store::Result<impl ObjectStore>) -> Result<Arc<dyn ObjectStore>> {
    Ok(Arc::new(store.map_err(|cause| icefold_base::error!(Invalid, "{}", http::root_cause(&cause)))?))
}

/// An endpoint as a URL. object_store panics on one that is none.
fn endpoint_url(endpoint: &str) -> Result<url::Url> {
    let full = if endpoint.contains("://") { endpoint.into() } else { format!("https://{endpoint}") };
    let url = url::Url::parse(&full).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && url.has_host());
    url.ok_or_else(|| icefold_base::error!(Invalid, "its endpoint is not an HTTP URL"))
}
