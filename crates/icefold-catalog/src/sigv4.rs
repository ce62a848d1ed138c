//! Signs requests with AWS's signature, version 4.

use icefold_base::config::Config;
use icefold_base::settings::{self, Scope, Work};
use icefold_base::{Result, error};
use icefold_storage::cloud::aws_credentials::{Chain, check_keys, direct_key, region_and_endpoint};
use icefold_storage::http::root_cause;
use object_store::CredentialProvider;
use object_store::aws::AwsAuthorizer;
use reqwest::Request;
use reqwest::header::AUTHORIZATION;
use tokio::sync::OnceCell;

/// Keeps the credentials and the region, once they are found.
#[derive(Debug, Default)]
pub(crate) struct Signer(OnceCell<(Chain, String)>);

impl Signer {
    /// The region of `service`, which is `rest` or `glue` and begins the names of its properties.
    pub(crate) async fn region(&self, config: &Config, service: &str) -> Result<&str> {
        Ok(&self.found(config, service).await?.1)
    }

    async fn found(&self, config: &Config, service: &str) -> Result<&(Chain, String)> {
        let find = || async {
            let key = if service == "rest" { "rest.signing-region".into() } else { format!("{service}.region") };
            let region = config.get(&[&key]).map(String::from).or(region_and_endpoint(config, service).await.0);
            let region = region.ok_or_else(|| error!(Invalid, "signing needs a region; set {key}"))?;
            check_keys(config, service)?;
            let provider = "client.credentials-provider";
            settings::check_one(Scope::S3, Work::Any, provider, config.get(&[provider]).unwrap_or_default())?;
            Ok::<_, icefold_base::Error>((Chain::new(config, service, &region)?, region))
        };
        self.0.get_or_try_init(find).await
    }

    pub(crate) async fn sign(&self, config: &Config, service: &str, request: &mut Request) -> Result<()> {
        let (chain, region) = self.found(config, service).await?;
        let key = match direct_key(config, service) {
            Some(key) => key.into(),
            None => chain.get_credential().await.map_err(|cause| error!(Denied, "{}", root_cause(&cause)))?,
        };
        let name =
            if service == "rest" { config.get(&["rest.signing-name"]).unwrap_or("execute-api") } else { service };
        // The signature takes this header, and the specification gives its earlier value another.
        if let Some(earlier) = request.headers_mut().remove(AUTHORIZATION) {
            request.headers_mut().insert("original-authorization", earlier);
        }
        let body = request.body().and_then(|body| body.as_bytes()).unwrap_or_default().to_vec();
        let copy = http::Request::builder().method(request.method()).uri(request.url().as_str()).body(body.into());
        let mut copy = copy.map_err(|cause| error!(Invalid, "cannot sign a request: {cause}"))?;
        *copy.headers_mut() = request.headers().clone();
        AwsAuthorizer::new(&key, name, region).authorize(&mut copy, None);
        *request.headers_mut() = copy.into_parts().0.headers;
        Ok(())
    }
}
