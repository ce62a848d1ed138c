//! Deletes Azure's blobs one by one.
//!
//! object_store deletes even one by a batch request to the container, which a token for one folder may not make, and
//! which OneLake does not have.

use std::time::Duration;

use object_store::azure::{AzureAuthorizer, AzureCredentialProvider};
use object_store::client::{HttpRequestBody, HttpService};
use object_store::path::Path;

use super::Connector;
use crate::http::root_cause;

const TRIES: u32 = 6;

#[derive(Debug)]
pub(crate) struct AzureDeletes {
    /// Its URL.
    pub(super) container: String,
    pub(super) account: String,
    pub(super) credentials: Option<AzureCredentialProvider>,
    pub(super) connector: Connector,
}

#[async_trait::async_trait]
impl super::SingleDeletes for AzureDeletes {
    async fn delete(&self, path: &Path) -> Result<(), String> {
        let mut tries = 0;
        loop {
            tries += 1;
            match self.try_once(path).await {
                Ok(200..=299 | 404) => return Ok(()),
                Ok(status @ (401 | 403)) => {
                    return Err(format!("the store refused access ({status}); check the credentials"));
                }
                Ok(408 | 429 | 500..) | Err(_) if tries < TRIES => {
                    tokio::time::sleep(Duration::from_millis(100 << tries)).await
                }
                Ok(status) => return Err(format!("the store answered {status}")),
                Err(cause) => return Err(cause),
            }
        }
    }
}

impl AzureDeletes {
    async fn try_once(&self, path: &Path) -> Result<u16, String> {
        let mut url = url::Url::parse(&self.container).map_err(|cause| root_cause(&cause))?;
        url.path_segments_mut().map_err(|()| "its endpoint is not an HTTP URL")?.extend(path.parts());
        let request = http::Request::delete(url.as_str()).header("x-ms-delete-snapshots", "include");
        let mut request = request.body(HttpRequestBody::empty()).map_err(|cause| root_cause(&cause))?;
        if let Some(credentials) = &self.credentials {
            let credential = credentials.get_credential().await.map_err(|cause| root_cause(&cause))?;
            AzureAuthorizer::new(&credential, &self.account).authorize(&mut request);
        }
        Ok(self.connector.call(request).await.map_err(|cause| root_cause(&cause))?.status().as_u16())
    }
}
