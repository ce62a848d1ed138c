//! `rewrite_manifests`.

use iceberg::spec::MAIN_BRANCH;
use icefold_base::{ErrorKind, error, names};
use icefold_commit::{Change, Kind, MAX_REPLANS, Outcome, Regrouping, check_committable};
use tokio_util::sync::CancellationToken;

use super::Maintenance;
use crate::session::error::Result;

/// What `rewrite_manifests` did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RewriteManifestsResult {
    /// The manifests that were replaced.
    pub rewritten_manifests_count: u64,
    /// The manifests that replaced them.
    pub added_manifests_count: u64,
}

pub(super) async fn rewrite(
    of: &Maintenance,
    spec_id: Option<i32>,
    sort_by: &[String],
    cancel: &CancellationToken,
) -> Result<RewriteManifestsResult> {
    let mut replans = 0;
    loop {
        let table = of.table.refresh().await?;
        check_committable(&table)?;
        let spec = table.spec(spec_id.unwrap_or(table.metadata().default_partition_spec_id()))?;
        let place = |name: &String| {
            let hint = || names::suggestion(name, spec.fields.iter().map(|field| &field.name));
            let found = names::find(name, spec.fields.iter().enumerate(), |field| &field.1.name)?;
            found.map(|field| field.0).ok_or_else(|| error!(NotFound, "there is no partition field {name}{}", hint()))
        };
        let mut places = sort_by.iter().map(place).collect::<Result<Vec<_>, _>>()?;
        places.extend((0..spec.fields.len()).filter(|_| sort_by.is_empty()));
        let Some(regrouping) = Regrouping::plan(&table, spec.id, places).await? else { return Ok(Default::default()) };
        let rewritten_manifests_count = regrouping.sources.len() as u64;
        let change = Change::new(MAIN_BRANCH, Kind::RewriteManifests(regrouping));
        match icefold_commit::commit(&table, &change, cancel).await {
            Ok(Outcome::Committed(committed)) => {
                of.extension().committed(&table, &committed);
                let created = committed.snapshot.summary().additional_properties.get("manifests-created");
                let added_manifests_count = created.and_then(|count| count.parse().ok()).unwrap_or(0);
                return Ok(RewriteManifestsResult { rewritten_manifests_count, added_manifests_count });
            }
            Ok(_) => return Ok(Default::default()),
            Err(error) if error.kind() == ErrorKind::Conflict && replans < MAX_REPLANS => replans += 1,
            Err(error) => return Err(error.into()),
        }
    }
}
