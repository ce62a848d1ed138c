//! Google's tokens: from a credentials file, or else the application default credentials.

use async_trait::async_trait;
use icefold_base::config::Config;
use icefold_base::{Result, bail, error};
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder};

use super::{Tokens, reason, retries, variable};
use crate::cloud::Connector;

const PATH: [&str; 3] = ["auth.google.credentials_path", "auth.google.credentials-path", "gcp.auth.credentials-path"];

struct Google {
    provider: GcpCredentialProvider,
    config: Config,
}

pub(super) fn tokens(config: &Config) -> Result<Box<dyn Tokens>> {
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name("unused")
        .with_retry(retries())
        .with_http_connector(Connector::new(config)?);
    let (named, json) = (config.get(&PATH), config.get(&["gcp.auth.credentials-json"]));
    if named.is_some() && json.is_some() {
        bail!(Invalid, "give either gcp.auth.credentials-json or the path of a credentials file, and not both");
    }
    let file = "a service account's key or a user's login, and external_account is not supported";
    let mut expected = format!("Google's application default credentials must be {file}");
    if let Some(json) = json {
        builder = builder.with_service_account_key(json);
        expected = "gcp.auth.credentials-json must be a service account's key".into();
    } else if let Some(path) = named.map(String::from).or_else(|| variable("GOOGLE_APPLICATION_CREDENTIALS")) {
        // The path is not shown, since a key may have been given in its place.
        std::fs::File::open(&path)
            .map_err(|cause| error!(Invalid, "cannot read Google's credentials file: {cause}"))?;
        builder = builder.with_application_credentials(path);
        expected = format!("Google's credentials file must hold {file}");
    }
    // The parser's own words may repeat a part of the key.
    let store = builder.build().map_err(|_| error!(Invalid, "{expected}"))?;
    Ok(Box::new(Google { provider: store.credentials().clone(), config: config.clone() }))
}

#[async_trait]
impl Tokens for Google {
    async fn token(&self) -> Result<String> {
        match self.provider.get_credential().await {
            Ok(credential) => Ok(credential.bearer.clone()),
            Err(cause) => bail!(
                Denied,
                "cannot get a token from Google ({}); set auth.google.credentials_path, or run gcloud auth application-default login",
                reason(&cause, &self.config, None)
            ),
        }
    }
}
