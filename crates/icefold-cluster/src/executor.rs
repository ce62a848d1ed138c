//! The executor process: Ballista's executor, which asks the scheduler for tasks and serves their results.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use async_trait::async_trait;
use axum::http::header::USER_AGENT;
use ballista_core::JobId;
use ballista_core::serde::protobuf::executor_status::Status;
use ballista_core::serde::protobuf::{
    ExecutorRegistration, ExecutorStatus, ExecutorStoppedParams, HeartBeatParams, ShuffleWritePartition,
};
use ballista_core::serde::scheduler::{ExecutorOperatingSystemSpecification, ExecutorSpecification};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use ballista_executor::execution_loop::poll_loop;
use ballista_executor::executor::Executor;
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::metrics::LoggingMetricsCollector;
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;
use icefold_base::size::format_size;
use icefold_base::{ErrorKind, Result, bail, error};
use tonic::service::Routes;
use tracing::info;

use crate::codec::Codec;
use crate::link::Link;
use crate::port::Port;
use crate::secret::Security;
use crate::session::{self, EXECUTOR_TIMEOUT};
use crate::task::Host;
use crate::work_dir::WorkDir;

/// A writer's least memory, and room for the shuffle beside it.
const MIN_TASK_BYTES: usize = 64 << 20;

/// How an executor runs.
#[derive(Debug, Clone)]
pub struct ExecutorOptions {
    /// The scheduler's `HOST:PORT`, perhaps after `https://`.
    pub scheduler: String,
    /// How it proves itself.
    pub security: Security,
    /// The host that others reach it by, if that is not the one it binds or connects from.
    pub advertise: Option<String>,
    /// The most tasks that it runs at once.
    pub threads: usize,
    /// What those share.
    pub memory_limit: usize,
    /// Where shuffled and spilled rows go.
    pub temp_dir: PathBuf,
}

/// Works for the scheduler, whenever that is up, until `stop` ends. Its results are fetched from `port`.
pub async fn run_executor(port: Port, options: ExecutorOptions, stop: impl Future<Output = ()>) -> Result<()> {
    let ExecutorOptions { scheduler, security, advertise, threads, memory_limit, temp_dir } = options;
    let (link, slots) = (Link::new(&scheduler, &security)?, threads.min(memory_limit / MIN_TASK_BYTES));
    if link.is_tls() != port.tls.is_some() {
        bail!(Invalid, "an executor needs --tls-cert exactly when its scheduler's address begins with https://");
    }
    if slots == 0 {
        bail!(Resources, "an executor needs {} of memory; raise the limit", format_size(MIN_TASK_BYTES as u64));
    }
    let work_dir =
        WorkDir::create(&temp_dir).map_err(|cause| error!(Resources, "cannot use {}: {cause}", temp_dir.display()))?;
    let folder = work_dir.folder.path().to_string_lossy().into_owned();
    let address = port.address()?;

    let bound = if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() };
    let registration = ExecutorRegistration {
        id: uuid::Uuid::new_v4().to_string(),
        // Without one, the scheduler takes the address that the executor connects from.
        host: advertise.or((!address.ip().is_unspecified()).then_some(bound)),
        port: address.port().into(),
        // Ballista sends cancellations there even to executors that pull. Our tasks stop when their job closes.
        grpc_port: address.port().into(),
        specification: Some(ExecutorSpecification::default().with_task_slots(slots as u32).into()),
        os_info: Some(ExecutorOperatingSystemSpecification::default().into()),
    };
    let host = Arc::new(Host { link: link.clone(), worker: Arc::default() });
    let config = link.for_fetches(session::config()).with_extension(host);
    let (functions, spill) = (Arc::new((&session::state(config.clone())).into()), folder.clone());
    let runtime_for_task = move |_: &SessionConfig| {
        RuntimeEnvBuilder::new().with_memory_limit(memory_limit / slots, 1.0).with_temp_file_path(&spill).build_arc()
    };
    let executor = Executor::new(
        registration.clone(),
        &folder,
        Arc::new(runtime_for_task),
        Arc::new(move || config.clone()),
        functions,
        Arc::new(LoggingMetricsCollector::default()),
        slots,
        Arc::new(Engine(DefaultExecutionEngine::new())),
    );
    let results = FlightServiceServer::new(BallistaFlightService::new(folder));
    let results = port.serve(Routes::new(results).into_axum_router(), USER_AGENT, link.secret.fetch_token());

    info!("executor listening on {address}, with {slots} slots of {}", format_size((memory_limit / slots) as u64));
    let work = async {
        while let Err(cause) = link.overview().await {
            if matches!(cause.kind(), ErrorKind::Unsupported | ErrorKind::Denied) {
                return Err(cause);
            }
            info!("{cause}; waiting for it");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        info!("executor connected to {scheduler}");
        tokio::select! {
            polled = poll_loop(link.grpc.clone(), Arc::new(executor), Codec::for_ballista()) => {
                polled.map_err(|cause| error!(Cluster, "{cause}"))
            }
            never = send_heartbeats(&link, &registration) => never,
        }
    };
    let outcome = tokio::select! {
        served = results => served,
        worked = work => worked,
        () = stop => Ok(()),
    };
    let (mut grpc, reason) = (link.grpc.clone(), "it was stopped".into());
    let goodbye = grpc.executor_stopped(ExecutorStoppedParams { executor_id: registration.id, reason });
    tokio::time::timeout(Duration::from_secs(2), goodbye).await.ok();
    outcome
}

/// Ballista's own loop is silent while every slot is busy, and the executor would be taken for dead.
async fn send_heartbeats(link: &Link, registration: &ExecutorRegistration) -> Result<()> {
    loop {
        let (executor_id, metadata) = (registration.id.clone(), Some(registration.clone()));
        let status = Some(ExecutorStatus { status: Some(Status::Active(String::new())) });
        let heartbeat = HeartBeatParams { executor_id, metrics: Vec::new(), status, metadata };
        link.grpc.clone().heart_beat_from_executor(heartbeat).await.ok();
        tokio::time::sleep(EXECUTOR_TIMEOUT / 10).await;
    }
}

/// Ballista 54 fails a whole job when one task cannot fetch its input. This has the task tried again instead, until
/// the scheduler finds the input's executor lost and has the input made again.
struct Engine(DefaultExecutionEngine);

#[derive(Debug)]
struct Stage(Arc<dyn QueryStageExecutor>);

impl ExecutionEngine for Engine {
    fn create_query_stage_exec(
        &self,
        job_id: JobId,
        stage_id: usize,
        partition_id: usize,
        plan: Arc<dyn ExecutionPlan>,
        work_dir: &str,
        config: &SessionConfig,
    ) -> datafusion::error::Result<Arc<dyn QueryStageExecutor>> {
        Ok(Arc::new(Stage(self.0.create_query_stage_exec(job_id, stage_id, partition_id, plan, work_dir, config)?)))
    }
}

#[async_trait]
impl QueryStageExecutor for Stage {
    async fn execute_query_stage(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<Vec<ShuffleWritePartition>> {
        match self.0.execute_query_stage(partition, context).await {
            // By now the error is only text.
            Err(cause) if format!("{cause:?}").contains("FetchFailed") => {
                tokio::time::sleep(EXECUTOR_TIMEOUT / 5).await;
                Err(DataFusionError::IoError(std::io::Error::other(cause.to_string())))
            }
            outcome => outcome,
        }
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.0.collect_plan_metrics()
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}
