//! Google Cloud Storage.

use std::sync::Arc;

use icefold_base::Result;
use object_store::ObjectStore;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};

use super::grant::FromProperties;
use super::{Site, built, endpoint_url, retries};

/// Without a token in the properties, it uses Google's application default credentials.
pub(super) fn store(site: Site<'_>) -> Result<Arc<dyn ObjectStore>> {
    let is_anonymous = site.config.flag(&["gcs.no-auth"])?.unwrap_or(false);
    let mut builder = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(site.authority)
        .with_retry(retries())
        .with_http_connector(site.connector.clone())
        .with_skip_signature(is_anonymous);
    if let Some(endpoint) = site.config.get(&["gcs.service.host", "gcs.endpoint"]) {
        builder = builder.with_base_url(endpoint_url(endpoint)?.as_str().trim_end_matches('/'));
    }
    let token = FromProperties::new(&site, move |config| {
        Some(GcpCredential { bearer: config.get(&["gcs.oauth2.token"]).or(is_anonymous.then_some(""))?.into() })
    });
    built(token.into_iter().fold(builder, |builder, token| builder.with_credentials(token)).build())
}
