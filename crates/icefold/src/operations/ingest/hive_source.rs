//! A Metastore's own table, in Iceberg's terms.

use std::sync::Arc;

use datafusion::execution::SessionState;
use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Transform, Type,
    UnboundPartitionSpec,
};
use icefold_base::{bail, error};
use icefold_ingest::import::Listing;
use icefold_sql::ast::{Name, Options};
use icefold_sql::quote_name;
use icefold_table::hive_table::{HiveColumn, HiveTable, Metastore};
use icefold_table::schema::children;
use icefold_table::{Definition, TableName};

use crate::expressions::types;
use crate::session::error::Result;
use crate::tables::catalog::{AttachedCatalog, Resolver};

/// A table to import from.
pub(super) struct Source {
    pub(super) catalog: AttachedCatalog,
    pub(super) name: TableName,
    pub(super) table: HiveTable,
}

impl Source {
    /// `otherwise` says what to do where there is no Metastore.
    pub(super) async fn find(state: &SessionState, name: &Name, otherwise: &str) -> Result<Self> {
        let place = name
            .0
            .split_last()
            .and_then(|(last, namespace)| Some((last, Resolver::new(state).namespace(namespace, true)?)));
        let found = place
            .as_ref()
            .and_then(|(last, (catalog, namespace))| Some((last, catalog, namespace, catalog.catalog.metastore()?)));
        let Some((last, catalog, namespace, metastore)) = found else {
            bail!(Unsupported, "there is no Hive metastore to find {name} in; {otherwise}")
        };
        let name = catalog.catalog.stored_name(&TableName::new(namespace, *last));
        Ok(Self { table: metastore.hive_table(&name).await?, catalog: catalog.clone(), name })
    }

    pub(super) fn metastore(&self) -> Result<&dyn Metastore> {
        Ok(self.catalog.catalog.metastore().ok_or_else(|| error!(Internal, "a catalog is no Metastore any more"))?)
    }

    /// The Metastore's columns, with the partition columns last.
    pub(super) fn definition(&self, location: String, given: Options) -> Result<(Definition, Options)> {
        let HiveTable { columns, keys, folders, parameters, .. } = &self.table;
        // Hive and Spark write instants to Parquet, and what their clocks show to ORC.
        let is_orc = folders.iter().any(|folder| folder.input_format.ends_with("OrcInputFormat"));
        let (mut last_id, mut fields, mut spec) = (0, Vec::new(), UnboundPartitionSpec::builder());
        for (place, HiveColumn { name, kind, comment }) in columns.iter().chain(keys).enumerate() {
            let unknown =
                || error!(Unsupported, "column {name} of {} is a {kind}, which Iceberg has no type for", self.name);
            let spelled = kind.replace("timestamp with local time zone", "timestamp");
            let parsed = icefold_sql::parse_column_definitions(&format!("{} {spelled}", quote_name(name)))
                .map_err(|_| unknown())?;
            let field = types::fields(&parsed, &mut last_id).ok().and_then(|mut own| own.pop()).ok_or_else(unknown)?;
            let is_key = place >= columns.len();
            // A partition's time is text, which has no zone either.
            let mut field =
                if (is_orc || is_key) && spelled == *kind { without_zones(&field) } else { (*field).clone() };
            field.doc = Some(comment.clone()).filter(|own| !own.is_empty());
            if is_key {
                spec = spec.add_partition_field(field.id, name, Transform::Identity)?;
            }
            fields.push(Arc::new(field));
        }
        let comment = parameters.get("comment").map(|comment| ("comment".to_owned(), comment.clone()));
        let definition = Definition::new(Schema::builder().with_fields(fields).build()?, location);
        Ok((Definition { spec: spec.build(), ..definition }, comment.into_iter().chain(given).collect()))
    }

    pub(super) async fn listing(&self) -> Result<Listing> {
        Ok(Listing::of_table(&self.catalog.storage, &self.table, &[]).await?)
    }
}

fn without_zones(field: &NestedField) -> NestedField {
    let inner: Vec<NestedFieldRef> = children(&field.field_type).iter().map(|own| without_zones(own).into()).collect();
    let kind = match (&*field.field_type, &inner[..]) {
        (Type::Primitive(PrimitiveType::Timestamptz), _) => PrimitiveType::Timestamp.into(),
        (Type::Struct(_), _) => StructType::new(inner).into(),
        (Type::List(_), [element]) => ListType::new(element.clone()).into(),
        (Type::Map(_), [key, value]) => MapType::new(key.clone(), value.clone()).into(),
        (other, _) => other.clone(),
    };
    NestedField { field_type: Box::new(kind), ..field.clone() }
}
