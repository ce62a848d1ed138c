//! Remembers the requests that must not run twice.
//!
//! A browser sends a request again by itself if its connection is reset before the answer comes.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;

/// A repeat comes within moments.
const REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(crate) struct SeenIds(Mutex<VecDeque<u64>>, RandomState);

impl SeenIds {
    /// Whether this is the first time.
    pub(crate) fn insert(&self, id: &str) -> bool {
        let (mut seen, id) = (self.0.lock(), self.1.hash_one(id));
        let is_new = !seen.contains(&id);
        seen.extend(is_new.then_some(id));
        if seen.len() > REMEMBERED {
            seen.pop_front();
        }
        is_new
    }
}
