//! Where a job's client and its tasks leave things for each other, on the scheduler's own port.
//!
//! A plan holds only a board's id, so no plan has a file list or a credential in it. The id is random, and nothing
//! lists boards. One lasts while its client keeps asking for news, and tasks stop when theirs has gone.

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

/// How long a board outlasts its client's last request.
const LEASE: Duration = Duration::from_secs(60);
const MAX_PAPER_BYTES: usize = 1 << 30;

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
pub(crate) enum News {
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

struct Board {
    papers: HashMap<String, Bytes>,
    news: VecDeque<(Attempt, News)>,
    /// How much news the client has had, and was dropped.
    news_read: usize,
    is_closed: bool,
    client_seen: Instant,
}

#[derive(Clone, Default)]
struct Boards(Arc<Mutex<HashMap<String, Board>>>);

impl Boards {
    fn with<T>(&self, id: &str, work: impl FnOnce(&mut Board) -> Result<T, StatusCode>) -> Result<T, StatusCode> {
        work(self.0.lock().get_mut(id).ok_or(StatusCode::GONE)?)
    }
}

pub(crate) fn routes() -> Router {
    let boards = Boards::default();
    let watched = Arc::downgrade(&boards.0);
    tokio::spawn(async move {
        while let Some(boards) = watched.upgrade() {
            boards.lock().retain(|_, board| board.client_seen.elapsed() < LEASE);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    });
    Router::new()
        .route("/icefold/boards/{id}", put(open).delete(remove))
        .route("/icefold/boards/{id}/close", post(close))
        .route("/icefold/boards/{id}/papers/{name}", put(leave_paper).get(fetch_paper))
        .route("/icefold/boards/{id}/news", post(tell))
        .route("/icefold/boards/{id}/news/{from}", get(news))
        .layer(DefaultBodyLimit::max(MAX_PAPER_BYTES))
        .with_state(boards)
}

async fn open(State(boards): State<Boards>, Path(id): Path<String>) {
    let (papers, news) = Default::default();
    boards.0.lock().insert(id, Board { papers, news, news_read: 0, is_closed: false, client_seen: Instant::now() });
}

async fn remove(State(boards): State<Boards>, Path(id): Path<String>) {
    boards.0.lock().remove(&id);
}

async fn close(State(boards): State<Boards>, Path(id): Path<String>) -> Result<(), StatusCode> {
    boards.with(&id, |board| {
        board.is_closed = true;
        Ok(())
    })
}

async fn leave_paper(
    State(boards): State<Boards>,
    Path((id, name)): Path<(String, String)>,
    paper: Bytes,
) -> Result<(), StatusCode> {
    boards.with(&id, |board| {
        board.client_seen = Instant::now();
        board.papers.insert(name, paper);
        Ok(())
    })
}

async fn fetch_paper(
    State(boards): State<Boards>,
    Path((id, name)): Path<(String, String)>,
) -> Result<Bytes, StatusCode> {
    boards.with(&id, |board| board.papers.get(&name).filter(|_| !board.is_closed).cloned().ok_or(StatusCode::GONE))
}

/// A closed board still takes news, so that its client learns when the tasks have stopped.
async fn tell(
    State(boards): State<Boards>,
    Path(id): Path<String>,
    Json(news): Json<(Attempt, News)>,
) -> Result<(), StatusCode> {
    boards.with(&id, |board| {
        board.news.push_back(news);
        if board.is_closed { Err(StatusCode::GONE) } else { Ok(()) }
    })
}

async fn news(
    State(boards): State<Boards>,
    Path((id, from)): Path<(String, usize)>,
) -> Result<Json<VecDeque<(Attempt, News)>>, StatusCode> {
    boards.with(&id, |board| {
        let had = from.saturating_sub(board.news_read).min(board.news.len());
        board.news.drain(..had);
        (board.news_read, board.client_seen) = (board.news_read + had, Instant::now());
        Ok(Json(board.news.clone()))
    })
}
