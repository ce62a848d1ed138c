//! The way to the scheduler, for clients and executors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::utils::create_grpc_client_endpoint;
use bytes::Bytes;
use datafusion::prelude::SessionConfig;
use icefold_base::{Error, Result, bail, error};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

use crate::job_state::Overview;
use crate::secret::{Secret, Security};
use crate::session::{MAX_MESSAGE_BYTES, VERSION};

/// How long a request is tried again for, when it gets no answer.
const PATIENCE: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub(crate) struct Link {
    /// As the user wrote it.
    pub(crate) address: Arc<str>,
    pub(crate) grpc: SchedulerGrpcClient<InterceptedService<Channel, Secret>>,
    pub(crate) secret: Secret,
    url: Arc<str>,
    http: reqwest::Client,
    /// Set if the whole cluster speaks TLS.
    tls: Option<ClientTlsConfig>,
}

impl Interceptor for Secret {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        let bearer = self.bearer().parse().map_err(|_| tonic::Status::internal("the secret is not printable"))?;
        request.metadata_mut().insert("authorization", bearer);
        Ok(request)
    }
}

/// The scheduler's URL, unless the secret would leave this machine in clear.
fn url_of(address: &str, security: &Security) -> Result<String> {
    let (scheme, authority) = address.strip_prefix("https://").map_or(("http", address), |rest| ("https", rest));
    let parts = authority.rsplit_once(':').filter(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    let Some((host, _)) = parts.filter(|_| !authority.contains(['/', '@', '?', '#'])) else {
        bail!(Invalid, "write the scheduler's address as HOST:PORT, or https://HOST:PORT");
    };
    let is_loopback = host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
    if scheme == "http" && security.tls_ca.is_some() {
        bail!(Invalid, "--tls-ca is for a scheduler with TLS; write its address as https://{authority}");
    }
    if scheme == "http" && !is_loopback && !security.insecure {
        bail!(
            Invalid,
            "the secret and storage credentials would reach {address} in clear; write https://{address} for a \
             scheduler with --tls-cert, or give --insecure if something else protects the link"
        );
    }
    Ok(format!("{scheme}://{authority}"))
}

impl Link {
    /// Nothing is contacted yet.
    pub(crate) fn new(address: &str, security: &Security) -> Result<Self> {
        let (url, secret) = (url_of(address, security)?, Secret::find(security)?);
        let is_tls = url.starts_with("https:");
        let mut http = reqwest::Client::builder()
            .no_proxy()
            .tls_built_in_root_certs(is_tls && security.tls_ca.is_none())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(ANSWER_TIMEOUT);
        let mut tls = is_tls.then(|| ClientTlsConfig::new().with_native_roots());
        if let Some(file) = &security.tls_ca {
            let name = file.display();
            let pem = std::fs::read(file).map_err(|cause| error!(Invalid, "cannot read --tls-ca {name}: {cause}"))?;
            let roots = reqwest::Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
            let roots = roots.ok_or_else(|| error!(Invalid, "--tls-ca {name} holds no certificate in PEM form"))?;
            http = roots.into_iter().fold(http, reqwest::ClientBuilder::add_root_certificate);
            tls = Some(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)));
        }
        let endpoint = Endpoint::from_shared(url.clone()).and_then(|plain| secured(plain, &tls));
        let endpoint = endpoint.map_err(|cause| error!(Invalid, "cannot use the scheduler's address: {cause}"))?;
        let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(ANSWER_TIMEOUT).connect_lazy();
        let grpc = SchedulerGrpcClient::with_interceptor(channel, secret.clone())
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let http = http.build().map_err(|cause| error!(Internal, "{cause}"))?;
        Ok(Self { address: address.into(), grpc, secret, url: url.into(), http, tls })
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// `config`, with Ballista's fetches from executors made as this cluster wants them.
    pub(crate) fn for_fetches(&self, config: SessionConfig) -> SessionConfig {
        let (tls, token) = (self.tls.clone(), self.secret.fetch_token());
        config.with_ballista_override_create_grpc_client_endpoint(Arc::new(move |mut endpoint: Endpoint| {
            // Ballista's own switch for the scheme is a setting of each job, and a job must not switch TLS off.
            if let (Some(_), Some(authority)) = (&tls, endpoint.uri().authority()) {
                endpoint = create_grpc_client_endpoint(format!("https://{authority}"), None)?;
            }
            Ok(secured(endpoint, &tls)?.user_agent(token.as_str())?)
        }))
    }

    pub(crate) fn unreachable(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        // The outer errors would repeat the URL, which has a job's key in it.
        let root = std::iter::successors(Some(cause), |cause| cause.source()).last().unwrap_or(cause);
        error!(Cluster, "cannot reach the scheduler at {}: {root}", self.address)
    }

    async fn send_once(&self, method: &Method, path: &str, body: &Bytes) -> reqwest::Result<(StatusCode, Bytes)> {
        let request = self.http.request(method.clone(), format!("{}/icefold/{path}", self.url));
        let request = request.header("authorization", self.secret.bearer());
        let answer = request.header("content-type", "application/json").body(body.clone()).send().await?;
        Ok((answer.status(), answer.bytes().await?))
    }

    /// Every request means the same if it arrives twice.
    pub(crate) async fn send(&self, method: Method, path: &str, body: Bytes) -> Result<Bytes> {
        let started = Instant::now();
        loop {
            match self.send_once(&method, path, &body).await {
                Ok((StatusCode::OK, body)) => return Ok(body),
                Ok((StatusCode::GONE, _)) => bail!(Cluster, "the scheduler at {} no longer has the job", self.address),
                Ok((StatusCode::UNAUTHORIZED, _)) => bail!(
                    Denied,
                    "the scheduler at {} does not accept this secret; give its own by --secret-file or \
                     ICEFOLD_CLUSTER_SECRET",
                    self.address
                ),
                Ok((status, _)) => bail!(Cluster, "{} is no Icefold scheduler: it answered {status}", self.address),
                Err(cause) if started.elapsed() > PATIENCE => return Err(self.unreachable(&cause.without_url())),
                Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let body = self.send(Method::GET, path, Bytes::new()).await?;
        serde_json::from_slice(&body).map_err(|_| error!(Cluster, "{} is no Icefold scheduler", self.address))
    }

    /// It is an error if the scheduler is of another version.
    pub(crate) async fn overview(&self) -> Result<Overview> {
        let overview: Overview = self.get("cluster").await?;
        if overview.version != VERSION {
            let (address, other) = (&self.address, &overview.version);
            bail!(Unsupported, "the scheduler at {address} is Icefold {other}, and this is {VERSION}; run one version");
        }
        Ok(overview)
    }
}

fn secured(endpoint: Endpoint, tls: &Option<ClientTlsConfig>) -> Result<Endpoint, tonic::transport::Error> {
    tls.iter().cloned().try_fold(endpoint, Endpoint::tls_config)
}
