//! The way to the scheduler, for clients and executors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use bytes::Bytes;
use icefold_table::{Error, Result, bail, error};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use tonic::transport::{Channel, Endpoint};

use crate::board::Overview;
use crate::session::{MAX_MESSAGE_BYTES, VERSION};

/// How long a request is tried again for, when it gets no answer.
const PATIENCE: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub(crate) struct Link {
    pub(crate) address: Arc<str>,
    pub(crate) grpc: SchedulerGrpcClient<Channel>,
    http: reqwest::Client,
}

impl Link {
    /// Nothing is contacted yet.
    pub(crate) fn new(address: &str) -> Result<Self> {
        let has_port =
            address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
        let endpoint = Endpoint::from_shared(format!("http://{address}")).ok();
        let Some(endpoint) = endpoint.filter(|_| has_port && !address.contains(['/', '@', '?', '#'])) else {
            bail!(Invalid, "write the scheduler's address as HOST:PORT");
        };
        let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(ANSWER_TIMEOUT).connect_lazy();
        let grpc = SchedulerGrpcClient::new(channel)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_built_in_root_certs(false)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(ANSWER_TIMEOUT)
            .build();
        Ok(Self { address: address.into(), grpc, http: http.map_err(|cause| error!(Internal, "{cause}"))? })
    }

    pub(crate) fn unreachable(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        // The outer errors would repeat the URL, which has a board's id in it.
        let root = std::iter::successors(Some(cause), |cause| cause.source()).last().unwrap_or(cause);
        error!(Cluster, "cannot reach the scheduler at {}: {root}", self.address)
    }

    async fn send_once(&self, method: &Method, path: &str, body: &Bytes) -> reqwest::Result<(StatusCode, Bytes)> {
        let request = self.http.request(method.clone(), format!("http://{}/icefold/{path}", self.address));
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
