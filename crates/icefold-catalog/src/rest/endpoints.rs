//! The operations that a server declares in its configuration.

use std::collections::HashSet;

use icefold_base::{Result, bail};
use reqwest::Method;

/// Stands for the path of any table.
pub(super) const ANY_TABLE: &str = "namespaces/{namespace}/tables/{table}";

/// Empty if the server declares none. The specification's defaults then hold, which have all that Icefold needs.
#[derive(Default)]
pub(super) struct Endpoints(HashSet<String>);

impl Endpoints {
    /// From entries such as `GET /v1/{prefix}/namespaces`.
    pub(super) fn new(declared: &[String]) -> Self {
        let entries = declared.iter().filter_map(|entry| entry.trim().split_once(' '));
        Self(entries.map(|(method, path)| name(method, path)).collect())
    }

    /// Whether the server itself names this operation. `path` is what follows the prefix.
    pub(super) fn declares(&self, method: &Method, path: &str) -> bool {
        self.0.contains(&name(method.as_str(), path))
    }

    pub(super) fn allows(&self, method: &Method, path: &str) -> bool {
        self.0.is_empty() || self.declares(method, path)
    }

    pub(super) fn check(&self, method: &Method, path: &str) -> Result<()> {
        if !self.allows(method, path) {
            bail!(
                Unsupported,
                "the server cannot do this, since it does not declare the endpoint {}",
                name(method.as_str(), path)
            );
        }
        Ok(())
    }
}

/// The specification's spelling of an operation, whatever its prefix and the names in it.
fn name(method: &str, path: &str) -> String {
    let parts = path.trim().split('?').next().unwrap_or_default().trim_end_matches('/').split('/');
    let mut parts = Vec::from_iter(parts.skip_while(|part| !["namespaces", "tables"].contains(part)));
    if let ["namespaces", namespace, rest @ ..] = parts.as_mut_slice() {
        *namespace = "{namespace}";
        if let ["tables", table, ..] = rest {
            *table = "{table}";
        }
    }
    format!("{} /v1/{{prefix}}/{}", method.to_uppercase(), parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_not_taken_for_an_operation() {
        let declared = ["POST /v1/{prefix}/tables/rename", "GET /v1/{prefix}/namespaces/{ns}/tables/{name}"];
        let endpoints = Endpoints::new(&declared.map(String::from));
        assert!(endpoints.allows(&Method::POST, "tables/rename"));
        assert!(endpoints.allows(&Method::GET, "namespaces/tables/tables/metrics?snapshots=all"));
        assert!(!endpoints.allows(&Method::POST, "namespaces/db/tables/rename"));
        assert!(Endpoints::default().allows(&Method::POST, ANY_TABLE));
    }
}
