//! Where a job's client and its tasks leave things for each other, on the scheduler's own port.
//!
//! A plan holds only a job's key, so no plan has a file list or a credential in it. The key is random, and nothing
//! lists jobs. One lasts while its client keeps asking for events, and tasks stop when theirs has gone.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use bytes::Bytes;
use icefold::ErrorKind;
use icefold::remote::Step;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// How long a job's state outlasts its client's last request.
const LEASE: Duration = Duration::from_secs(60);
const MAX_PAYLOAD_BYTES: usize = 1 << 30;

/// One attempt at a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub(crate) source: usize,
    pub(crate) step: Step,
    pub(crate) partition: usize,
    pub(crate) id: u64,
}

/// What an attempt tells its client.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum TaskEvent {
    /// Its counters so far.
    Running(Vec<u64>),
    /// It is about to store this file.
    Creating(String),
    Failed(ErrorKind, String),
    /// Its last counters.
    Ended(Vec<u64>),
}

/// The answer of `/icefold/cluster`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Overview {
    pub(crate) version: String,
    pub(crate) executors: usize,
    pub(crate) slots: usize,
}

struct JobState {
    payloads: HashMap<String, Bytes>,
    events: VecDeque<(Attempt, TaskEvent)>,
    /// How many events the client has had, which were dropped.
    events_read: usize,
    is_closed: bool,
    client_seen: Instant,
}

#[derive(Clone, Default)]
struct JobStates(Arc<Mutex<HashMap<String, JobState>>>);

impl JobStates {
    fn with<T>(&self, id: &str, work: impl FnOnce(&mut JobState) -> Result<T, StatusCode>) -> Result<T, StatusCode> {
        work(self.0.lock().get_mut(id).ok_or(StatusCode::GONE)?)
    }
}

pub(crate) fn routes() -> Router {
    let jobs = JobStates::default();
    let watched = Arc::downgrade(&jobs.0);
    tokio::spawn(async move {
        while let Some(jobs) = watched.upgrade() {
            jobs.lock().retain(|_, job| job.client_seen.elapsed() < LEASE);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    });
    Router::new()
        .route("/icefold/jobs/{id}", put(open).delete(remove))
        .route("/icefold/jobs/{id}/close", post(close))
        .route("/icefold/jobs/{id}/payloads/{name}", put(leave_payload).get(fetch_payload))
        .route("/icefold/jobs/{id}/events", post(tell))
        .route("/icefold/jobs/{id}/events/{from}", get(events))
        .layer(DefaultBodyLimit::max(MAX_PAYLOAD_BYTES))
        .with_state(jobs)
}

async fn open(State(jobs): State<JobStates>, Path(id): Path<String>) {
    let (payloads, events) = Default::default();
    jobs.0
        .lock()
        .insert(id, JobState { payloads, events, events_read: 0, is_closed: false, client_seen: Instant::now() });
}

async fn remove(State(jobs): State<JobStates>, Path(id): Path<String>) {
    jobs.0.lock().remove(&id);
}

async fn close(State(jobs): State<JobStates>, Path(id): Path<String>) -> Result<(), StatusCode> {
    jobs.with(&id, |job| {
        job.is_closed = true;
        Ok(())
    })
}

async fn leave_payload(
    State(jobs): State<JobStates>,
    Path((id, name)): Path<(String, String)>,
    payload: Bytes,
) -> Result<(), StatusCode> {
    jobs.with(&id, |job| {
        job.client_seen = Instant::now();
        job.payloads.insert(name, payload);
        Ok(())
    })
}

async fn fetch_payload(
    State(jobs): State<JobStates>,
    Path((id, name)): Path<(String, String)>,
) -> Result<Bytes, StatusCode> {
    jobs.with(&id, |job| job.payloads.get(&name).filter(|_| !job.is_closed).cloned().ok_or(StatusCode::GONE))
}

/// A closed job still takes events, so that its client learns when the tasks have stopped.
async fn tell(
    State(jobs): State<JobStates>,
    Path(id): Path<String>,
    Json(event): Json<(Attempt, TaskEvent)>,
) -> Result<(), StatusCode> {
    jobs.with(&id, |job| {
        job.events.push_back(event);
        if job.is_closed { Err(StatusCode::GONE) } else { Ok(()) }
    })
}

async fn events(
    State(jobs): State<JobStates>,
    Path((id, from)): Path<(String, usize)>,
) -> Result<Json<VecDeque<(Attempt, TaskEvent)>>, StatusCode> {
    jobs.with(&id, |job| {
        let had = from.saturating_sub(job.events_read).min(job.events.len());
        job.events.drain(..had);
        (job.events_read, job.client_seen) = (job.events_read + had, Instant::now());
        Ok(Json(job.events.clone()))
    })
}
