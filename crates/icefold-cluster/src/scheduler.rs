//! The scheduler process: Ballista's scheduler and the jobs' state, on one port.

use std::sync::Arc;

use axum::http::header::AUTHORIZATION;
use axum::routing::get;
use axum::{Json, Router};
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::executor_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_scheduler::cluster::{BallistaCluster, ClusterState};
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::create_scheduler;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use icefold_base::{Result, error};
use tonic::service::Routes;
use tracing::info;

use crate::codec::Codec;
use crate::job_state::{self, Overview};
use crate::port::Port;
use crate::secret::{Secret, Security};
use crate::session::{self, EXECUTOR_TIMEOUT, MAX_MESSAGE_BYTES, VERSION};

/// Serves on `port` until `stop` ends.
pub async fn run_scheduler(port: Port, security: &Security, stop: impl Future<Output = ()>) -> Result<()> {
    let (address, secret) = (port.address()?, Secret::find(security)?);
    let config = SchedulerConfig {
        bind_port: address.port(),
        // When it pushes, Ballista leaves a lost executor's tasks waiting until some other task ends.
        scheduling_policy: TaskSchedulingPolicy::PullStaged,
        // Groups then finish one after another, and few shuffles are on disk at once.
        task_distribution: TaskDistributionPolicy::Bias,
        executor_timeout_seconds: EXECUTOR_TIMEOUT.as_secs(),
        expire_dead_executor_interval_seconds: 1,
        // A task that cannot fetch its input must keep trying until the executor that had it counts as lost.
        task_max_failures: 10,
        stage_max_failures: 10,
        // Clients free their own results. This is for those that die.
        finished_job_data_clean_up_interval_seconds: 6 * 3600,
        finished_job_state_clean_up_interval_seconds: 120,
        override_physical_codec: Some(Arc::new(Codec::new())),
        ..SchedulerConfig::default()
    };
    let session_builder = Arc::new(|config| Ok(session::state(config)));
    let cluster = BallistaCluster::new_memory(config.scheduler_name(), session_builder, Arc::new(session::config));
    let executors = cluster.cluster_state();
    let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config))
        .await
        .map_err(|cause| error!(Cluster, "cannot start the scheduler: {cause}"))?;
    let grpc = SchedulerGrpcServer::new(scheduler)
        .max_encoding_message_size(MAX_MESSAGE_BYTES)
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let own =
        Router::new().route("/icefold/cluster", get(move || overview(executors.clone()))).merge(job_state::routes());
    let routes = Routes::new(grpc).into_axum_router().merge(own).fallback(axum::http::StatusCode::NOT_FOUND);

    info!("scheduler listening on {address}");
    tokio::select! {
        served = port.serve(routes, AUTHORIZATION, secret.bearer()) => served,
        () = stop => Ok(()),
    }
}

async fn overview(cluster: Arc<dyn ClusterState>) -> Json<Overview> {
    let mut overview = Overview { version: VERSION.into(), executors: 0, slots: 0 };
    for (id, heartbeat) in cluster.executor_heartbeats() {
        // Asking for work counts as a heartbeat without a status.
        if let None | Some(Status::Active(_)) = heartbeat.status.and_then(|status| status.status)
            && let Ok(executor) = cluster.get_executor_metadata(&id).await
        {
            overview.executors += 1;
            overview.slots += executor.specification.task_slots as usize;
        }
    }
    Json(overview)
}
