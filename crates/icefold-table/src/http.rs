//! HTTP clients, with the time-outs and certificates that a catalog's properties ask for.

use reqwest::{Certificate, Client, Identity};

use crate::config::{Config, one_line};
use crate::{Result, error};

/// A client for one service: `rest` or `s3`, whose settings serve every object store. It waits for an answer
/// `patience` times as long as they say.
pub(crate) fn client(config: &Config, service: &str, patience: u32) -> Result<Client> {
    let mut builder = Client::builder()
        .user_agent(concat!("icefold/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(config.seconds(&format!("{service}.connect-timeout"), 3)?)
        // The longest silence, and no limit on a download that keeps going.
        .read_timeout(config.seconds(&format!("{service}.request-timeout"), 60)?.saturating_mul(patience))
        // A redirected commit would be sent again as a GET, and look as if it had landed.
        .redirect(reqwest::redirect::Policy::none())
        // Large transfers are faster over a connection each.
        .http1_only();
    let read = |path: &str| std::fs::read(path).map_err(|cause| error!(Invalid, "cannot read {path}: {cause}"));
    let variable = if service == "rest" { "REQUESTS_CA_BUNDLE" } else { "AWS_CA_BUNDLE" };
    match config.get(&["ssl.cabundle"]).map(String::from).or(std::env::var(variable).ok()).as_deref() {
        Some(flag) if flag.eq_ignore_ascii_case("false") => {
            builder = builder.danger_accept_invalid_certs(service == "rest")
        }
        Some(path) if !path.is_empty() && !path.eq_ignore_ascii_case("true") => {
            let in_folder =
                std::fs::read_dir(path).into_iter().flatten().filter_map(|file| std::fs::read(file.ok()?.path()).ok());
            let text =
                if std::path::Path::new(path).is_dir() { Vec::from_iter(in_folder).join(&b'\n') } else { read(path)? };
            let bundle = Certificate::from_pem_bundle(&text).ok().filter(|bundle| !bundle.is_empty());
            let bundle = bundle.ok_or_else(|| error!(Invalid, "{path} holds no certificate in PEM form"))?;
            builder = bundle.into_iter().fold(builder, |builder, root| builder.add_root_certificate(root));
        }
        _ => {}
    }
    if let Some(certificate) = config.get(&["ssl.client.cert"]).filter(|_| service == "rest") {
        let key = config.get(&["ssl.client.key"]).map(read).transpose()?.unwrap_or_default();
        let identity = Identity::from_pem(&[read(certificate)?, key].join(&b'\n'));
        let invalid =
            |_| error!(Invalid, "ssl.client.cert and ssl.client.key must be a certificate and its key, in PEM form");
        builder = builder.identity(identity.map_err(invalid)?);
    }
    if let Some(proxy) = config.get(&[&format!("{service}.proxy-uri")]) {
        builder =
            builder.proxy(reqwest::Proxy::all(proxy).map_err(|_| error!(Invalid, "{service}.proxy-uri is not a URL"))?);
    }
    builder.build().map_err(|cause| error!(Invalid, "cannot set up HTTP: {}", root_cause(&cause)))
}

/// The innermost error. The outer ones repeat the URL, which may hold a secret.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    one_line(&root.to_string())
}
