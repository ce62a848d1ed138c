//! HTTP clients, with the time-outs and certificates that a catalog's properties ask for.

use icefold_base::config::{Config, one_line};
use icefold_base::{Result, error};
use reqwest::{Certificate, Client, ClientBuilder, Identity, Proxy};

/// Whose certificates a client accepts, if `ssl.cabundle` names some.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    /// Those of its authorities alone, as PyIceberg has it for a catalog.
    Bundle,
    /// The system's too. A private catalog's stores and token server may well be public.
    BundleAndSystem,
}

/// The properties that [`client`] goes by, as prefixes.
pub(crate) const CLIENT_PROPERTIES: [&str; 5] =
    ["ssl.", "s3.proxy-uri", "http-client.proxy-endpoint", "s3.connect-timeout", "s3.request-timeout"];

/// A client for one service: `rest` or `s3`, whose settings serve every object store. It waits for an answer
/// `patience` times as long as they say.
pub fn client(config: &Config, service: &str, patience: u32, trust: Trust) -> Result<Client> {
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
            builder = builder.tls_built_in_root_certs(trust == Trust::BundleAndSystem);
        }
        _ => {}
    }
    if service == "rest" && config.get(&["ssl.client.key"]).is_some() {
        config.check_together(&["ssl.client.key", "ssl.client.cert"])?;
    }
    if let Some(certificate) = config.get(&["ssl.client.cert"]).filter(|_| service == "rest") {
        let key = config.get(&["ssl.client.key"]).map(read).transpose()?.unwrap_or_default();
        let identity = Identity::from_pem(&[read(certificate)?, key].join(&b'\n'));
        let invalid =
            |_| error!(Invalid, "ssl.client.cert and ssl.client.key must be a certificate and its key, in PEM form");
        builder = builder.identity(identity.map_err(invalid)?);
    }
    builder = proxy(config, service)?.into_iter().fold(builder, ClientBuilder::proxy);
    builder.build().map_err(|cause| error!(Invalid, "cannot set up HTTP: {}", root_cause(&cause)))
}

/// In PyIceberg's spelling, or else in Java's.
fn proxy(config: &Config, service: &str) -> Result<Option<Proxy>> {
    const HOST: [&str; 2] = ["rest.client.proxy.hostname", "rest.client.proxy.port"];
    const LOGIN: [&str; 2] = ["rest.client.proxy.username", "rest.client.proxy.password"];
    let to = |url: &str| Proxy::all(url).map_err(|_| error!(Invalid, "the proxy for {service} is not a URL"));
    if service != "rest" {
        return config.get(&["s3.proxy-uri", "http-client.proxy-endpoint"]).map(to).transpose();
    }
    [HOST, LOGIN].iter().try_for_each(|pair| config.check_together(pair))?;
    let both = |[first, second]: [&str; 2]| config.get(&[first]).zip(config.get(&[second]));
    let of_java = both(HOST).map(|(host, port)| format!("http://{host}:{port}"));
    let proxy = config.get(&["rest.proxy-uri"]).or(of_java.as_deref()).map(to).transpose()?;
    Ok(proxy
        .map(|proxy| both(LOGIN).into_iter().fold(proxy, |proxy, (name, password)| proxy.basic_auth(name, password))))
}

/// The innermost error. The outer ones repeat the URL, which may hold a secret.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    one_line(&root.to_string())
}
