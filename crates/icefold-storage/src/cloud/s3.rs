//! S3, and the stores that speak its protocol.

use std::sync::Arc;
use std::time::Duration;

use icefold_base::config::Config;
use icefold_base::{Result, bail, error};
use object_store::aws::{AmazonS3Builder, Checksum};
use object_store::{Attribute, PutMultipartOptions};

use super::aws_credentials::{self, Chain, direct_key, region_and_endpoint};
use super::encryption::Encryption;
use super::grant::FromProperties;
use super::remote_signing::{self, SigningConnector};
use super::{Site, Store, built, endpoint_url, retries};

pub(super) async fn store(site: Site<'_>) -> Result<Store> {
    let (bucket, config) = (site.authority, &site.config);
    let is_plain =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let (region, ambient_endpoint) = region_and_endpoint(config, "s3").await;
    let endpoint = config.get(&["s3.endpoint"]).or(ambient_endpoint.as_deref());
    if !is_plain(bucket) || !region.as_deref().is_none_or(is_plain) {
        bail!(Invalid, "a bucket or region has only letters, digits, dots and dashes in its name");
    }
    // The user's own region need not be the bucket's.
    let is_known = endpoint.is_some()
        || (config.get(&["s3.region", "client.region", "client.assume-role.region"]).is_some()
            && config.flag(&["s3.resolve-region"])? != Some(true));
    let found = if is_known { None } else { bucket_region(&site).await };
    let region = found.or(region).unwrap_or_else(|| "us-east-1".into());

    let by_path =
        config.flag(&["s3.path-style-access"])?.or(config.flag(&["s3.force-virtual-addressing"])?.map(|flag| !flag));
    let by_path = by_path.unwrap_or(endpoint.is_some() || bucket.contains('.'));
    let is_anonymous = config.flag(&["s3.anonymous"])?.unwrap_or(false);
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(&region)
        .with_retry(retries())
        .with_http_connector(site.connector.clone())
        .with_virtual_hosted_style_request(!by_path)
        .with_skip_signature(is_anonymous);
    if let Some(endpoint) = endpoint {
        let mut url = endpoint_url(endpoint)?;
        match url.domain().filter(|_| !by_path).map(|domain| format!("{bucket}.{domain}")) {
            Some(host) => {
                url.set_host(Some(&host)).map_err(|cause| error!(Invalid, "its name is no host name: {cause}"))?
            }
            None => builder = builder.with_virtual_hosted_style_request(false),
        }
        // TLS guards the bytes, and saves hashing each of them.
        builder =
            builder.with_endpoint(url.as_str().trim_end_matches('/')).with_unsigned_payload(url.scheme() == "https");
    } else {
        builder = builder.with_unsigned_payload(true);
    }
    builder = Encryption::of(config)?.apply(builder);
    if config.flag(&["s3.checksum-enabled"])? == Some(true) {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }
    aws_credentials::check_keys(config, "s3")?;
    builder = match FromProperties::new(&site, |config| direct_key(config, "s3")) {
        Some(own) => builder.with_credentials(own),
        None if !is_anonymous && remote_signing::is_asked_for(config)? => {
            builder.with_skip_signature(true).with_http_connector(SigningConnector::new(&site, &region)?)
        }
        None => {
            let chain = |config: &Config| Chain::new(config, "s3", &region).map(Arc::new);
            builder.with_credentials(site.shared.aws_chains.get_or_make(config.only(&Chain::PROPERTIES), chain)?)
        }
    };
    Ok(Store { put_options: put_options(config), ..built(builder.build())?.into() })
}

fn put_options(config: &Config) -> PutMultipartOptions {
    let mut options = PutMultipartOptions::default();
    config.under("s3.write.tags.").into_iter().for_each(|(key, value)| options.tags.push(key, value));
    if let Some(class) = config.get(&["s3.write.storage-class"]) {
        options.attributes.insert(Attribute::StorageClass, class.to_uppercase().into());
    }
    options
}

async fn bucket_region(site: &Site<'_>) -> Option<String> {
    if let Some(known) = site.shared.regions.lock().get(site.authority) {
        return Some(known.clone());
    }
    // By path, since no certificate covers a host name made from a bucket with dots.
    let request = site.connector.usual.head(format!("https://s3.amazonaws.com/{}", site.authority));
    let answer = request.timeout(Duration::from_secs(5)).send().await.ok()?;
    let region = answer.headers().get("x-amz-bucket-region")?.to_str().ok()?.to_owned();
    site.shared.regions.lock().insert(site.authority.into(), region.clone());
    Some(region)
}

impl Encryption<'_> {
    fn apply(self, builder: AmazonS3Builder) -> AmazonS3Builder {
        // object_store has methods only for the kinds with a key.
        let by_kind = |builder: AmazonS3Builder, kind: &str| {
            let key = "aws_server_side_encryption".parse();
            key.into_iter().fold(builder, |builder, key| builder.with_config(key, kind))
        };
        match self {
            Self::Unstated => builder,
            Self::S3 => by_kind(builder, "AES256"),
            Self::Kms(Some(key)) => builder.with_sse_kms_encryption(key),
            Self::Kms(None) => by_kind(builder, "aws:kms"),
            Self::DualKms(Some(key)) => builder.with_dsse_kms_encryption(key),
            Self::DualKms(None) => by_kind(builder, "aws:kms:dsse"),
            Self::CustomersKey(key) => builder.with_ssec_encryption(key),
        }
    }
}
