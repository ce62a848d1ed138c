//! Object stores, set up from the properties that PyIceberg and Java use.

mod access;
pub(crate) mod aws_credentials;
mod azure;
mod gcs;
mod grant;
mod s3;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use access::{Access, HandedOn};
pub(crate) use grant::{Granted, Renew};
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};

use self::grant::Grant;
use crate::config::Config;
use crate::{Result, bail, http};

/// The stores of a catalog, or of one table that its catalog hands out credentials for. Each is made on first use.
#[derive(Debug)]
pub struct Stores {
    grant: Arc<Grant>,
    shared: Arc<Shared>,
    /// By root, and by the prefix that the credentials are for.
    made: tokio::sync::Mutex<HashMap<(String, String), Arc<dyn ObjectStore>>>,
}

/// What all tables of a catalog share: its connections, and what takes a request to find out.
#[derive(Debug, Default)]
struct Shared {
    connector: OnceLock<Result<Connector>>,
    aws_chain: OnceLock<Arc<aws_credentials::Chain>>,
    regions: parking_lot::Mutex<HashMap<String, String>>,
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
        Ok(Self { usual: http::client(config, "s3", 1)?, for_uploads: http::client(config, "s3", 10)? })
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

enum Kind {
    S3,
    Gcs,
    Azure,
}

fn kind_of(root: &str) -> Result<(Kind, &str)> {
    let (scheme, authority) = root.split_once("://").unwrap_or_default();
    let kind = match scheme.to_lowercase().as_str() {
        "s3" | "s3a" | "s3n" => Kind::S3,
        "gs" | "gcs" => Kind::Gcs,
        "abfs" | "abfss" | "wasb" | "wasbs" => Kind::Azure,
        _ => bail!(Unsupported, "no object store is set up for {root}; those built in are file, s3, gs, abfs and wasb"),
    };
    Ok((kind, authority))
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
        Self { grant, shared: Arc::default(), made: Default::default() }
    }

    /// These stores with one table's credentials, which `renew` fetches again.
    pub(crate) fn with_grant(&self, granted: Granted, renew: Renew) -> Self {
        Self {
            grant: Arc::new(self.grant.extended(granted, renew)),
            shared: self.shared.clone(),
            made: Default::default(),
        }
    }

    pub(super) fn check_scheme(root: &str) -> Result<()> {
        kind_of(root).map(drop)
    }

    /// What tells this bucket from one of the same name on another server.
    pub(super) fn endpoint(&self, location: &str) -> String {
        let keys = ["s3.endpoint", "gcs.service.host", "adls.blob-storage-authority"];
        self.grant.at(location).get(&keys).unwrap_or_default().into()
    }

    /// The store of `root`, which is `scheme://authority`, that can reach `location`.
    pub(super) async fn store(&self, root: &str, location: &str) -> Result<Arc<dyn ObjectStore>> {
        let (key, mut made) = ((root.to_owned(), self.grant.prefix_of(location)), self.made.lock().await);
        if let Some(store) = made.get(&key) {
            return Ok(store.clone());
        }
        let ((kind, authority), config) = (kind_of(root)?, self.grant.at(location));
        let connector = self.shared.connector.get_or_init(|| Connector::new(&config)).clone()?;
        let site = Site { authority, config, location, grant: &self.grant, shared: &self.shared, connector };
        let store = match kind {
            Kind::S3 => s3::store(site).await,
            Kind::Gcs => gcs::store(site),
            Kind::Azure => azure::store(site),
        };
        let store = store.map_err(|cause| cause.context(format_args!("cannot use {root}")))?;
        Ok(made.entry(key).or_insert(store).clone())
    }
}

fn built(store: object_store::Result<impl ObjectStore>) -> Result<Arc<dyn ObjectStore>> {
    Ok(Arc::new(store.map_err(|cause| crate::error!(Invalid, "{}", http::root_cause(&cause)))?))
}

/// An endpoint as a URL. object_store panics on one that is none.
fn endpoint_url(endpoint: &str) -> Result<url::Url> {
    let full = if endpoint.contains("://") { endpoint.into() } else { format!("https://{endpoint}") };
    let url = url::Url::parse(&full).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && url.has_host());
    url.ok_or_else(|| crate::error!(Invalid, "its endpoint is not an HTTP URL"))
}
