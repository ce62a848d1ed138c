//! `apply_changes`: upserts as Flink commits them, each batch together with its position in the source.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::physical_plan::memory::MemoryStream;
use futures::TryStreamExt;
use iceberg::spec::{FormatVersion, MAIN_BRANCH, NestedFieldRef, Transform};
use icefold_base::file_name::FileName;
use icefold_base::resources::{Budget, unless_cancelled};
use icefold_base::{ErrorKind, bail, error, names};
use icefold_commit::bookmark::Bookmark;
use icefold_commit::{Change, Kind, Outcome};
use icefold_curve::Sizing;
use icefold_data::write::{FileFormat, Packer, Placement, Writer};
use icefold_ingest::cdc::{self, Accepted, Batch, Encoding, Placeholders, Position, Resumed, Target};
use icefold_sql::ast::{Name, Options};
use icefold_storage::{NewFiles, absolute_location};
use icefold_table::layout::Layout;
use icefold_table::manifest::{Content, DataFile};
use icefold_table::partition::{Partitioner, Spec};
use icefold_table::schema::{Form, Strings};
use icefold_table::{Table, evolve};
use tokio_util::sync::CancellationToken;

use crate::expressions::keys::key_columns;
use crate::session::audit::Destination;
use crate::session::error::Result;
use crate::session::{Extension, resources};
use crate::tables::catalog::Resolver;
use crate::tables::exec::{self, InsertSink, new_run_id};

const NO_DELETES: &str = "these flattened rows have no __deleted; a connector passes deletes on only if its \
                          delete.tombstone.handling.mode, or its older delete.handling.mode, is rewrite";

#[derive(Debug, Clone)]
pub(crate) struct ChangeSource {
    pub(crate) path: String,
    /// Else the table's identifier fields.
    pub(crate) key: Option<Vec<Name>>,
    /// The most lines of one commit.
    pub(crate) batch_size: usize,
    pub(crate) encodings: Options,
    pub(crate) placeholders: Placeholders,
    pub(crate) accepted: Accepted,
    /// The path under which the same files were applied so far.
    pub(crate) moved_from: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Applied {
    pub(crate) changes: u64,
    pub(crate) upserted_rows: u64,
    pub(crate) deleted_keys: u64,
    pub(crate) commits: u64,
    pub(crate) snapshot_id: Option<i64>,
}

pub(crate) async fn apply_changes(state: SessionState, name: &Name, source: ChangeSource) -> Result<Applied> {
    let (catalog, table) = Resolver::new(&state).iceberg_table_and_catalog(name).await?;
    Extension::in_config(state.config()).audit().check_may_publish(&table, "apply_changes")?;
    if table.version() == FormatVersion::V1 {
        bail!(Unsupported, "table {name} is of format version 1, which has no deletes; set 'format-version' to '2'");
    }
    let target = Arc::new(target(&table, &source)?);
    let applier = Applier { state, table, target, applied: Applied::default() };
    applier.sink()?;

    let (location, inputs) = (absolute_location(&source.path)?, catalog.storage.inputs(&source.path).await?);
    let (key, moved_from) =
        (Position::key(&location), source.moved_from.as_deref().map(absolute_location).transpose()?);
    let resumed = Resumed::find(&applier.table, &location, moved_from.as_deref(), &source.accepted).await?;
    let resources = resources(&applier.state.task_ctx());
    let mut chunks = cdc::read(
        &catalog.storage,
        inputs.clone(),
        &resumed,
        applier.target.clone(),
        source.batch_size,
        resources.threads,
    )?;
    let Resumed { mut position, mut stored, .. } = resumed;

    let extension = Extension::in_config(applier.state.config());
    let work = |cancel: CancellationToken| async move {
        let (mut applier, mut batch, mut has_warned) = (applier, Batch::default(), false);
        let memory = resources.memory.reserve("icefold changes");
        loop {
            let chunk = unless_cancelled(&cancel, chunks.try_next()).await;
            let chunk = chunk.map_err(|cause| applier.with_progress(cause))?;
            let (is_last, is_full) = (chunk.is_none(), chunk.as_ref().is_some_and(|chunk| chunk.ends_batch));
            if let Some(chunk) = chunk {
                if chunk.may_lack_deletes() && !std::mem::replace(&mut has_warned, true) {
                    Extension::in_config(applier.state.config()).notice(NO_DELETES);
                }
                batch.push(chunk, &mut position, &source.accepted).map_err(|cause| applier.with_progress(cause))?;
            }
            // The writers need the rest.
            let has_room = batch.bytes() < resources.memory_limit() / 6 && memory.try_resize(2 * batch.bytes());
            if is_last || is_full || !has_room {
                let checked = unless_cancelled(&cancel, batch.check(&applier.target, &applier.table, &resources)).await;
                if checked.is_err() {
                    // Rows that another run has deleted since are no fault of the stream's.
                    let expected = Bookmark { key: key.clone(), before: stored.clone(), after: String::new() };
                    expected.check(&*applier.table.refresh().await?)?;
                }
                checked.map_err(|cause| applier.with_progress(cause))?;
                let outcome = std::mem::take(&mut batch).settle()?;
                if outcome.changes > 0 {
                    let after = position.stored(&inputs)?;
                    let bookmark = Bookmark { key: key.clone(), before: stored.replace(after.clone()), after };
                    applier.commit(outcome, bookmark, &cancel).await?;
                }
            }
            if is_last {
                return Ok(applier.applied);
            }
        }
    };
    extension.run_to_the_end(work).await
}

fn target(table: &Table, source: &ChangeSource) -> Result<Target> {
    let (fields, schema) = (table.fields(), table.metadata().current_schema());
    let ids = match &source.key {
        Some(names) => BTreeSet::from_iter(key_columns(fields, names)?.iter().map(|column| column.id)),
        None => schema.identifier_field_ids().collect(),
    };
    if ids.is_empty() {
        bail!(
            Invalid,
            "table {} has no identifier fields; name the columns that tell its rows apart, as key => 'id'",
            table.name()
        );
    }
    let column = |id: i32| {
        let name = schema.name_by_field_id(id).unwrap_or_default();
        match fields.iter().find(|field| field.id == id) {
            Some(field) if field.field_type.is_floating_type() => {
                Err(error!(Invalid, "{name} is a float, which cannot be a key"))
            }
            Some(field) => Ok(field.clone()),
            None => Err(error!(Unsupported, "the key {name} is inside a struct, which is not supported")),
        }
    };
    let encoding = |(name, encoding): &(String, String)| {
        let hint = || names::suggestion(name, fields.iter().map(|field| &field.name));
        let field = names::find(name, fields, |field| &field.name)?;
        let field = field.ok_or_else(|| error!(NotFound, "there is no column {name}{}", hint()))?;
        let known = Encoding::named(encoding)
            .ok_or_else(|| error!(Invalid, "the encoding of {name} must be {}", Encoding::NAMES))?;
        Ok((field.name.clone(), known))
    };
    let spec = table.spec(table.metadata().default_partition_spec_id())?;
    let moving = spec.fields.iter().filter(|field| ids.len() > 1 && ids.contains(&field.source_id));
    let moving = Vec::from_iter(moving.filter_map(|field| schema.name_by_field_id(field.source_id)));
    Ok(Target {
        moving_key: (!moving.is_empty()).then(|| moving.join(" or ")),
        placeholders: source.placeholders.clone(),
        accepted: source.accepted.clone(),
        fields: fields.to_vec(),
        key: ids.into_iter().map(column).collect::<Result<_, _>>()?,
        encodings: source.encodings.iter().map(encoding).collect::<icefold_base::Result<_>>()?,
    })
}

struct Applier {
    state: SessionState,
    table: Table,
    target: Arc<Target>,
    applied: Applied,
}

impl Applier {
    fn sink(&self) -> Result<InsertSink> {
        let schema = Form::new(Strings::Offsets).schema(&self.target.fields)?;
        let main =
            exec::Target { destination: Destination::head_of(MAIN_BRANCH), replaced: None, own_scans: Vec::new() };
        InsertSink::new(&self.table, schema, false, main)
    }

    fn with_progress(&self, cause: icefold_base::Error) -> icefold_base::Error {
        match self.applied.changes {
            0 => cause,
            landed => icefold_base::Error::new(
                cause.kind(),
                format!("{cause}; the {landed} changes of earlier batches have landed, and a rerun goes on from there"),
            ),
        }
    }

    /// An equality delete reaches only its own partition of its own spec, unless that spec has no partitions.
    ///
    /// Returns the specs, and the version of the table that has them.
    async fn specs_to_delete_in(&self) -> Result<(Table, Vec<Spec>)> {
        let mut table = self.table.refresh().await?;
        let current = self.table.metadata().default_partition_spec_id();
        let mut ids = BTreeSet::from([current, table.metadata().default_partition_spec_id()]);
        if let Some(head) = table.head(MAIN_BRANCH)? {
            let manifests = table.manifests(head).await?;
            ids.extend(
                manifests.iter().filter(|own| !own.holds_deletes && own.may_have_live_files()).map(|own| own.spec_id),
            );
        }
        let specs = ids.into_iter().map(|id| table.spec(id)).collect::<Result<Vec<_>, _>>()?;
        let follows_from_key = |spec: &&Spec| {
            let mut used = spec.fields.iter().filter(|field| field.transform != Transform::Void);
            !spec.is_unpartitioned() && used.all(|field| self.target.key.iter().any(|key| key.id == field.source_id))
        };
        if specs.iter().all(follows_from_key) {
            return Ok((table.clone(), specs.into_iter().cloned().collect()));
        }
        if !table.specs().any(Spec::is_unpartitioned) {
            icefold_commit::update(&table, |latest| Ok(evolve::add_unpartitioned_spec(latest))).await?;
            table = table.refresh().await?;
        }
        let global = table.specs().find(|spec| spec.is_unpartitioned()).cloned();
        let global = global.ok_or_else(|| error!(Conflict, "another writer removed a spec; running again is safe"))?;
        Ok((table, vec![global]))
    }

    async fn write_keys(
        &self,
        keys: &[arrow::array::RecordBatch],
        table: &Table,
        spec: &Spec,
        files: &NewFiles,
    ) -> Result<Vec<DataFile>> {
        let (key, resources): (&[NestedFieldRef], _) = (&self.target.key, resources(&self.state.task_ctx()));
        let (layout, target) = (Layout::Packed.fingerprint(), self.table.properties().target_delete_file_size()?);
        let writer = Writer {
            format: Arc::new(FileFormat::new(table, key, spec.id, &Layout::Packed)?),
            placement: Placement::ByRow(Partitioner::new(spec, key)?),
            name: FileName { layout, target, run: new_run_id(), is_settled: false, writer: rand::random() },
            sizing: Sizing::default(),
            bytes_per_row: None,
            files: files.clone(),
            budget: Arc::new(Budget::new(&resources, resources.memory_limit() / 2)?),
            resources,
            metrics: Arc::default(),
            count: 0.into(),
        };
        let mut packer = Packer::new(Arc::new(writer), None);
        for batch in keys {
            packer.push(batch.columns()).await?;
        }
        let equality_ids = Vec::from_iter(key.iter().map(|field| field.id));
        let as_deletes =
            |file| DataFile { content: Content::EqualityDeletes, equality_ids: equality_ids.clone(), ..file };
        Ok(packer.finish().await?.into_iter().map(as_deletes).collect())
    }

    async fn write(&self, outcome: &mut cdc::Outcome, files: &NewFiles) -> Result<Vec<DataFile>> {
        let count = |files: &[DataFile]| files.iter().map(|file| file.record_count).sum::<u64>();
        let (rows, sink) = (std::mem::take(&mut outcome.rows), self.sink()?);
        let rows = MemoryStream::try_new(rows, Form::new(Strings::Offsets).schema(&self.target.fields)?, None)?;
        let (mut added, given) = sink.write(Box::pin(rows), &self.state.task_ctx(), files).await?;
        let mut is_whole = count(&added) == given;
        let (table, specs) = self.specs_to_delete_in().await?;
        for spec in &specs {
            let deletes = self.write_keys(&outcome.keys, &table, spec, files).await?;
            is_whole &= count(&deletes) == outcome.keys.iter().map(|keys| keys.num_rows() as u64).sum::<u64>();
            added.extend(deletes);
        }
        if !is_whole {
            bail!(Internal, "not every row and key of a batch was written, so it was not committed");
        }
        files.sync().await?;
        Ok(added)
    }

    async fn commit(
        &mut self,
        mut outcome: cdc::Outcome,
        bookmark: Bookmark,
        cancel: &CancellationToken,
    ) -> Result<()> {
        let count =
            |batches: &[arrow::array::RecordBatch]| batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
        let (rows, keys, files) = (count(&outcome.rows), count(&outcome.keys), NewFiles::new(self.table.storage()));
        let work = async {
            let added = unless_cancelled(cancel, self.write(&mut outcome, &files)).await?;
            let change = Change::new(MAIN_BRANCH, Kind::Upsert { files: added, bookmark: Some(bookmark) });
            match icefold_commit::commit(&self.table, &change, cancel).await? {
                Outcome::Committed(committed) => Ok(committed),
                _ => bail!(Internal, "a batch of changes changed nothing"),
            }
        };
        let committed: Result<_> = work.await;
        if committed.as_ref().is_err_and(|failure| failure.kind() != Some(ErrorKind::CommitUnknown)) {
            files.discard().await;
        }
        let (committed, applied) = (committed?, &mut self.applied);
        Extension::in_config(self.state.config()).committed(&self.table, &committed);
        applied.changes += outcome.changes;
        applied.upserted_rows += rows;
        applied.deleted_keys += keys - rows;
        applied.commits += 1;
        applied.snapshot_id = Some(committed.snapshot.snapshot_id());
        Ok(())
    }
}
