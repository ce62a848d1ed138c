//! Matches what users type against the names that exist.

use crate::{Result, bail};

/// The candidate called `name`: the exact one, else the only one that differs in case alone.
pub fn find<T>(name: &str, candidates: impl IntoIterator<Item = T>, name_of: impl Fn(&T) -> &str) -> Result<Option<T>> {
    let folded = name.to_lowercase();
    let mut similar: Vec<T> = candidates.into_iter().filter(|item| name_of(item).to_lowercase() == folded).collect();
    if let Some(exact) = similar.iter().position(|item| name_of(item) == name) {
        return Ok(Some(similar.swap_remove(exact)));
    }
    if let [first, second, ..] = &similar[..] {
        bail!(Invalid, "the name {name} is ambiguous: write {} or {} exactly", name_of(first), name_of(second));
    }
    Ok(similar.pop())
}

/// `"; did you mean x?"` for the candidate nearest to `name`, or nothing if none is near.
pub fn suggestion<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    nearest(name, candidates, 0.5)
}

/// As [`suggestion`], but only for a candidate that differs by a few letters.
pub fn near_miss<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    nearest(name, candidates, 0.75)
}

fn nearest<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>, least: f64) -> String {
    let name = name.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| {
        (strsim::normalized_damerau_levenshtein(&name, &candidate.as_ref().to_lowercase()), candidate)
    });
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, nearest)) if score >= least => format!("; did you mean {}?", nearest.as_ref()),
        _ => String::new(),
    }
}
