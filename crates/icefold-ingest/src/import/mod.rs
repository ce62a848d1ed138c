//! Makes Parquet and ORC files that lie in Hive's layout part of a table, where they are.

mod fit;
mod footer;
mod listing;
mod mapping;
pub mod padding;
mod paths;
mod receipt;
mod stored;

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{NameMapping, NestedFieldRef, PrimitiveType, Schema, Transform, UnboundPartitionSpec};
use icefold_base::resources::run_all;
use icefold_base::{Result, bail, error, names};
use icefold_data::read::guarded;
use icefold_data::write::FileFormat;
use icefold_storage::{Input, Storage, absolute_location};
use icefold_table::layout::Layout;
use icefold_table::manifest::{DataFile, Entry, Status};
use icefold_table::partition::Partition;
use icefold_table::scan::ScanTask;
use icefold_table::schema::shape::{Clash, Shape, same_name};
use icefold_table::{Definition, TableName, TableVersion};
pub use listing::Listing;
use parquet::schema::types::SchemaDescriptor;
pub use receipt::Receipt;

use self::footer::Footer;

/// The files of a folder, with what their paths and footers say.
pub struct Folder {
    path: String,
    /// The partition values that chose the files.
    filter: Vec<(String, String)>,
    /// The partition columns, as the first file's path spells them.
    keys: Vec<String>,
    /// The other columns in their order, if a Metastore gives them.
    columns: Vec<String>,
    files: Vec<(Input, Vec<Option<String>>, Footer)>,
    /// Each that any file has, with the first such file. [`Footer::schema`] is a place in this.
    schemas: Vec<(Arc<SchemaDescriptor>, Arc<str>)>,
}

/// Who will read the files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    /// Icefold, once. It can convert more than other engines can.
    Icefold,
    /// Any engine, for as long as the table has them.
    Any,
}

/// What to commit.
pub struct Import {
    /// The files, with their metrics.
    pub files: Vec<DataFile>,
    /// The name mapping that they are read by.
    pub mapping: NameMapping,
}

/// How to read a folder's files where they are.
#[derive(Debug)]
pub struct FolderScan {
    /// Their columns and partitioning, in Iceberg's terms.
    pub columns: TableVersion,
    /// The names that the columns have in the files.
    pub mapping: NameMapping,
    /// The files.
    pub tasks: Vec<Arc<ScanTask>>,
}

impl Folder {
    /// Reads the footers of the files at `path` whose partition values are those of `filter`.
    pub async fn survey(storage: &Storage, path: &str, filter: &[(String, String)], at_once: usize) -> Result<Self> {
        Self::read(storage, Listing::of_folder(storage, path, filter).await?, at_once).await
    }

    /// Reads the footers of some files, so many `at_once`.
    pub async fn read(storage: &Storage, listing: Listing, at_once: usize) -> Result<Self> {
        let Listing { path, filter, keys, columns, files: chosen } = listing;
        let (storage, schemas) = (storage.clone().with_cache(Arc::default()), Arc::new(footer::Schemas::default()));
        let read = |(input, values): (Input, Vec<Option<String>>)| {
            let (storage, schemas) = (storage.clone(), schemas.clone());
            async move {
                let footer = guarded(Footer::read(&storage, &input, &schemas)).await;
                let footer = footer.map_err(|cause| cause.context(format_args!("cannot read {}", input.location)))?;
                Ok((input, values, footer))
            }
        };
        let mut files = run_all(chosen.into_iter().map(read).collect(), at_once).await?;
        // In the order of the files, so that the columns' order does not depend on which read was fastest.
        let (as_read, mut places, mut schemas) = (schemas.lock(), HashMap::new(), Vec::new());
        for (input, _, footer) in &mut files {
            footer.schema = *places.entry(footer.schema).or_insert_with(|| {
                schemas.push((as_read[footer.schema].clone(), input.location.clone()));
                schemas.len() - 1
            });
        }
        Ok(Self { path, filter, keys, columns, files, schemas })
    }

    /// The columns that hold every file's, then the partition columns, and the spec of those.
    ///
    /// A partition column's type is that among `declared`, else the files' own, else one that spells each value as it is.
    pub fn shape(&self, declared: &[NestedFieldRef], readers: Readers) -> Result<(Schema, UnboundPartitionSpec)> {
        let mut merged = Shape::Unknown;
        for (schema, file) in &self.schemas {
            let own = stored::shape(schema, readers).map_err(|cause| cause.context(file))?;
            merged.merge(own, stored::widen).map_err(|Clash(column, first, second)| {
                let column = column.join(".");
                error!(Invalid, "column {column} is a {second} in {file}, and a {first} in a file before it")
            })?;
        }
        let Shape::Struct(columns) = &mut merged else { bail!(Internal, "a folder has no columns") };
        if let Some(other) = declared.iter().find(|field| !self.keys.iter().any(|key| same_name(key, &field.name))) {
            bail!(
                Invalid,
                "{} is not partitioned by {}{}",
                self.path,
                other.name,
                names::suggestion(&other.name, &self.keys)
            );
        }
        for (place, key) in self.keys.iter().enumerate() {
            if !columns.iter().any(|column| same_name(&column.0, key)) {
                let own = declared.iter().find(|field| same_name(key, &field.name));
                let kind: PrimitiveType = match own.map(|field| field.field_type.as_primitive_type()) {
                    Some(kind) => {
                        kind.ok_or_else(|| error!(Invalid, "partition column {key} cannot be nested"))?.clone()
                    }
                    None => paths::type_of(self.files.iter().filter_map(|file| file.1[place].as_deref())),
                };
                columns.push((key.clone(), Shape::Primitive(kind)));
            }
        }
        let (fields, mut spec) = (merged.into_fields(&mut 0), UnboundPartitionSpec::builder());
        for field in self.keys.iter().filter_map(|key| fields.iter().find(|field| same_name(&field.name, key))) {
            spec = spec.add_partition_field(field.id, &field.name, Transform::Identity)?;
        }
        Ok((Schema::builder().with_fields(fields).build()?, spec.build()))
    }

    /// Refuses files that a reader gets wrong unless it converts Java's old calendar, as only `read_parquet` does.
    pub fn check_calendar(&self) -> Result<()> {
        match self.files.iter().find_map(|(input, _, footer)| Some((input, footer.shifted_column.as_ref()?))) {
            Some((input, column)) => bail!(
                Unsupported,
                "{}: column {column} has dates or times in Java's old calendar, which would shift if it were read \
                 in place; copy its rows with read_parquet",
                input.location
            ),
            None => Ok(()),
        }
    }

    /// What a table keeps of an import of these files.
    pub fn receipt(&self) -> Result<Option<Receipt>> {
        Receipt::new(&self.path, &self.filter, self.files.iter().map(|file| &file.0))
    }

    /// The files as `table` would hold them, or an error that names the first that it cannot.
    pub fn import_into(self, table: &TableVersion, readers: Readers) -> Result<Import> {
        if readers == Readers::Any {
            self.check_calendar()?;
            // Java's filters compare with the padded bounds, and skip rows.
            if let Some((file, column)) =
                self.files.iter().find_map(|own| Some((&own.0, own.2.padded_column.as_ref()?)))
            {
                return Err(padding::refusal(&file.location, column));
            }
        }
        let (spec, sources) = paths::spec_for(table, &self.keys).map_err(|cause| cause.context(&self.path))?;
        let mapping = mapping::for_files(table, &self.columns, self.schemas.iter().map(|schema| &*schema.0))?;
        let format = FileFormat::new(table, table.fields(), spec.id, &Layout::Packed)?;
        let (mut fits, mut files) = (Vec::new(), Vec::new());
        for (schema, file) in &self.schemas {
            fits.push(fit::Fit::new(table, spec, schema, &mapping, readers).map_err(|cause| cause.context(file))?);
        }
        let mut partitions = HashMap::<_, Partition>::new();
        for (input, texts, footer) in self.files.into_iter().filter(|file| file.2.rows > 0) {
            let named = |cause: icefold_base::Error| cause.context(&input.location);
            let partition = match partitions.get(&texts) {
                Some(known) => known.clone(),
                None => paths::typed(spec, &sources, &texts).map_err(named)?,
            };
            partitions.insert(texts, partition.clone());
            let columns = fits[footer.schema].metrics(&format, &footer.leaves, spec, &partition).map_err(named)?;
            let (record_count, size, split_offsets) = (footer.rows, input.size, footer.split_offsets);
            let mut file = DataFile::new(input.location, partition);
            if footer::is_orc(&self.schemas[footer.schema].0) {
                file.format = "ORC".into();
            }
            files.push(DataFile { record_count, size, split_offsets, columns, sort_order_id: Some(0), ..file });
        }
        Ok(Import { files, mapping })
    }

    /// The files as they are, to be read without being imported.
    pub fn into_scan(self, storage: &Storage) -> Result<FolderScan> {
        let ((schema, spec), name) = (self.shape(&[], Readers::Icefold)?, TableName::new("parquet", &self.path));
        // Only format version 3 has a type for nanoseconds.
        let properties = [("format-version".into(), "3".into())].into();
        let definition = Definition { spec, properties, ..Definition::new(schema, absolute_location(&self.path)?) };
        let columns = TableVersion::define(&storage.clone().with_cache(Arc::default()), &name, definition)?;
        let Import { files, mapping } = self.import_into(&columns, Readers::Icefold)?;
        let task = |file| {
            let entry =
                Entry { status: Status::Added, snapshot_id: 0, sequence_number: 0, file_sequence_number: None, file };
            Arc::new(ScanTask { entry: Arc::new(entry), deletes: Vec::new(), manifest: "".into() })
        };
        Ok(FolderScan { columns, mapping, tasks: files.into_iter().map(task).collect() })
    }
}
