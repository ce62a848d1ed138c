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
pub(super) struct Signer(OnceCell<(Chain, String)>);

impl Signer {
    pub(super) async fn sign(&self, config: &Config, request: &mut Request) -> Result<()> {
        let find = || async {
            let region =
                config.get(&["rest.signing-region"]).map(String::from).or(region_and_endpoint(config, "rest").await.0);
            let region = region.ok_or_else(|| error!(Invalid, "signing needs a region; set rest.signing-region"))?;
            check_keys(config, "rest")?;
            let provider = "client.credentials-provider";
            settings::check_one(Scope::S3, Work::Any, provider, config.get(&[provider]).unwrap_or_default())?;
            Ok::<_, icefold_base::Error>((Chain::new(config, "rest", &region)?, region))
        };
        let (chain, region) = self.0.get_or_try_init(find).await?;
        let key = match direct_key(config, "rest") {
            Some(key) => key.into(),
            None => chain.get_credential().await.map_err(|cause| error!(Denied, "{}", root_cause(&cause)))?,
        };
        // The signature takes this header, and the specification gives its earlier value another.
        if let Some(earlier) = request.headers_mut().remove(AUTHORIZATION) {
            request.headers_mut().insert("original-authorization", earlier);
        }
        let body = request.body().and_then(|body| body.as_bytes()).unwrap_or_default().to_vec();
        let copy = http::Request::builder().method(request.method()).uri(request.url().as_str()).body(body.into());
        let mut copy = copy.map_err(|cause| error!(Invalid, "cannot sign a request: {cause}"))?;
        *copy.headers_mut() = request.headers().clone();
        AwsAuthorizer::new(&key, config.get(&["rest.signing-name"]).unwrap_or("execute-api"), region)
            .authorize(&mut copy, None);
        *request.headers_mut() = copy.into_parts().0.headers;
        Ok(())
    }
}
