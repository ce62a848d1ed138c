//! A table's metadata as it stood at one moment.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, NestedFieldRef, PrimitiveType, Schema, SchemaRef, SnapshotRef, SnapshotReference,
    SortOrder, TableMetadata, TableMetadataBuilder, Transform, UnboundPartitionSpec,
};
use icefold_base::settings::{self, Scope, Work};
use icefold_base::{Result, bail, error, names};
use icefold_storage::{Storage, local_path};

use crate::metadata_file::MetadataFile;
use crate::partition::{Spec, SpecField};
use crate::properties::Properties;
use crate::schema::ColumnPath;
use crate::{TableName, transform};

/// What a new table consists of.
#[derive(Debug, Clone)]
pub struct Definition {
    /// The columns, which get fresh ids.
    pub schema: Schema,
    /// The partitioning.
    pub spec: UnboundPartitionSpec,
    /// The sort order.
    pub order: SortOrder,
    /// Where its files go.
    pub location: String,
    /// Its properties, `format-version` among them.
    pub properties: HashMap<String, String>,
}

impl Definition {
    /// These columns at `location`, with no partitioning, order or properties.
    pub fn new(schema: Schema, location: String) -> Self {
        let (spec, properties) = Default::default();
        Self { schema, spec, order: SortOrder::unsorted_order(), location, properties }
    }
}

/// One version of a table's metadata, and the way to its files. It is all that reading and writing files takes, and
/// is cheap to clone.
#[derive(Debug, Clone)]
pub struct TableVersion(Arc<Inner>, Storage);

#[derive(Debug)]
struct Inner {
    name: TableName,
    /// `None` until the table's first commit creates it.
    metadata_location: Option<String>,
    file: MetadataFile,
    schemas_newest_first: Vec<SchemaRef>,
    specs: BTreeMap<i32, Spec>,
    /// The primitive fields that are required, within structs that are.
    never_null: HashSet<i32>,
}

impl TableVersion {
    /// The first version, which is stored nowhere yet.
    pub fn define(storage: &Storage, name: &TableName, definition: Definition) -> Result<Self> {
        let Definition { schema, spec, order, location, mut properties } = definition;
        let versions = [("2", FormatVersion::V2), ("1", FormatVersion::V1), ("3", FormatVersion::V3)];
        let version = Properties(&properties).choice("format-version", &versions)?;
        properties.remove("format-version");
        properties.entry("write.parquet.compression-codec".into()).or_insert_with(|| "zstd".into());
        let metadata = TableMetadataBuilder::new(schema, spec, order, location, version, properties)?.build()?.metadata;
        Ok(Self::new(storage, name, None, MetadataFile::new(metadata)?))
    }

    /// The version that a metadata file holds.
    pub async fn from_file(storage: &Storage, name: &TableName, file: &str) -> Result<Self> {
        let parsed = MetadataFile::parse(&storage.read(file).await?);
        let parsed = parsed.map_err(|cause| cause.context(format_args!("metadata file {file}")))?;
        Ok(Self::new(storage, name, Some(file.into()), parsed))
    }

    /// The same version, with its files reached another way.
    pub fn with_storage(&self, change: impl FnOnce(Storage) -> Storage) -> Self {
        Self(self.0.clone(), change(self.1.clone()))
    }

    /// How many small reads to keep going, so that `threads` have work. An object store takes long to answer each.
    pub fn reads_at_once(&self, threads: usize) -> usize {
        if local_path(self.metadata().location()).is_some() { 2 * threads } else { (2 * threads).max(16) }
    }

    pub(crate) fn new(
        storage: &Storage,
        name: &TableName,
        metadata_location: Option<String>,
        file: MetadataFile,
    ) -> Self {
        let metadata = &file.metadata;
        let mut schemas = file.schemas();
        schemas.sort_by_key(|schema| (schema.schema_id() != metadata.current_schema_id(), -schema.schema_id()));
        let spec_field = |field: &iceberg::spec::PartitionField| {
            let source = schemas.iter().find_map(|schema| schema.field_by_id(field.source_id));
            // Only a void field outlives every schema with its source, and its values are all null.
            let source_kind = source.and_then(|s| s.field_type.as_primitive_type()).unwrap_or(&PrimitiveType::Int);
            SpecField {
                id: field.field_id,
                name: field.name.clone(),
                source_id: field.source_id,
                source_kind: source_kind.clone(),
                transform: field.transform,
                kind: transform::result_type(field.transform, source_kind),
            }
        };
        let specs = metadata.partition_specs_iter().map(|spec| {
            (spec.spec_id(), Spec { id: spec.spec_id(), fields: spec.fields().iter().map(spec_field).collect() })
        });
        let (name, specs) = (name.clone(), specs.collect());
        let storage = storage.for_table(metadata.properties());
        let columns = ColumnPath::all(metadata.current_schema().as_struct().fields());
        let never_null = columns.into_iter().filter(ColumnPath::is_required).map(|column| column.id).collect();
        Self(
            Arc::new(Inner { name, metadata_location, file, schemas_newest_first: schemas, specs, never_null }),
            storage,
        )
    }

    /// The table as it would be after `updates`, which are not committed.
    pub fn preview(&self, updates: &[iceberg::TableUpdate]) -> Result<Self> {
        let (file, _) = self.0.file.updated(self.metadata_location(), updates)?;
        Ok(Self::new(self.storage(), self.name(), self.0.metadata_location.clone(), file))
    }

    /// The table's name in its catalog.
    pub fn name(&self) -> &TableName {
        &self.0.name
    }

    /// Where its files are.
    pub fn storage(&self) -> &Storage {
        &self.1
    }

    /// The metadata.
    pub fn metadata(&self) -> &TableMetadata {
        &self.0.file.metadata
    }

    /// The metadata with its JSON.
    pub fn metadata_file(&self) -> &MetadataFile {
        &self.0.file
    }

    /// The file that the metadata was read from.
    pub fn metadata_location(&self) -> Option<&str> {
        self.0.metadata_location.as_deref()
    }

    /// Whether the table is yet to be created.
    pub fn is_staged(&self) -> bool {
        self.0.metadata_location.is_none()
    }

    /// The format version.
    pub fn version(&self) -> FormatVersion {
        self.metadata().format_version()
    }

    /// The properties.
    pub fn properties(&self) -> Properties<'_> {
        Properties(self.metadata().properties())
    }

    /// The current columns.
    pub fn fields(&self) -> &[NestedFieldRef] {
        self.schema().as_struct().fields()
    }

    /// The current schema. Unlike the one in [`Self::metadata`], it has its default values in every format version.
    pub fn schema(&self) -> &SchemaRef {
        self.0.schemas_newest_first.first().unwrap_or(self.metadata().current_schema())
    }

    /// As [`Self::schema`], for any schema.
    pub fn schema_by_id(&self, id: i32) -> Option<&SchemaRef> {
        self.schemas_newest_first().find(|schema| schema.schema_id() == id)
    }

    /// Whether a primitive field is required, within structs that are.
    pub(crate) fn is_never_null(&self, id: i32) -> bool {
        self.0.never_null.contains(&id)
    }

    /// The current schema, and then the others by falling id.
    pub fn schemas_newest_first(&self) -> impl Iterator<Item = &SchemaRef> {
        self.0.schemas_newest_first.iter()
    }

    /// A primitive field in its latest form, even if it has been dropped.
    pub fn column_ever(&self, id: i32) -> Option<ColumnPath> {
        self.schemas_newest_first().find_map(|schema| ColumnPath::by_id(schema.as_struct().fields(), id))
    }

    /// Whether new files have one value of `column` each.
    pub fn is_partitioned_by(&self, column: &ColumnPath) -> bool {
        let fields = self.metadata().default_partition_spec().fields();
        fields.iter().any(|field| field.source_id == column.id && field.transform == Transform::Identity)
    }

    /// A primitive field's latest type, even if it has been dropped.
    pub fn kind_of(&self, id: i32) -> Option<&PrimitiveType> {
        self.schemas_newest_first().find_map(|schema| schema.field_by_id(id))?.field_type.as_primitive_type()
    }

    /// A partition spec.
    pub fn spec(&self, id: i32) -> Result<&Spec> {
        self.0.specs.get(&id).ok_or_else(|| error!(NotFound, "table {} has no partition spec {id}", self.name()))
    }

    /// Every partition spec.
    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        self.0.specs.values()
    }

    /// The branches and tags.
    pub fn refs(&self) -> &BTreeMap<String, SnapshotReference> {
        &self.0.file.refs
    }

    /// The newest snapshot of a branch. Only main may have none.
    pub fn head(&self, branch: &str) -> Result<Option<&SnapshotRef>> {
        match self.refs().get(branch) {
            Some(reference) if !reference.is_branch() => {
                bail!(Invalid, "{branch} is a tag, and only a branch can change")
            }
            Some(reference) => match self.metadata().snapshot_by_id(reference.snapshot_id) {
                None => bail!(Corrupt, "branch {branch} of table {} points to a missing snapshot", self.name()),
                head => Ok(head),
            },
            None if branch == MAIN_BRANCH => Ok(None),
            None => {
                let hint = names::suggestion(branch, self.refs().keys());
                bail!(NotFound, "table {} has no branch {branch}{hint}", self.name())
            }
        }
    }

    /// Refuses a table with a property that new files would not obey.
    pub fn check_properties_for_writing(&self) -> Result<()> {
        // A store's property that only repeats the catalog's is obeyed as the catalog's.
        let of_catalog = self.storage().properties_at(self.metadata().location());
        let mut own = self.metadata().properties().clone();
        own.retain(|key, value| of_catalog.get(key) != Some(value) || !settings::is_of_catalogs(key));
        settings::check(Scope::Table, Work::Write, &own)
    }

    /// Refuses a table that is encrypted: files written in the clear would defeat that.
    pub fn check_not_encrypted(&self) -> Result<()> {
        if self.properties().get("encryption.key-id").is_some() || self.metadata().encryption_keys_iter().len() > 0 {
            bail!(Unsupported, "table {} is encrypted, which is not supported", self.name());
        }
        Ok(())
    }
}
