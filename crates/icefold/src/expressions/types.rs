//! Iceberg's types and partition transforms, as SQL spells them.

use std::collections::HashSet;
use std::sync::Arc;

use iceberg::spec::*;
use icefold_base::{Result, bail, error};
use icefold_sql::ast::{ColumnDefinition, PartitionTerm, TypeName};
use icefold_sql::{quote_name, quote_text};
use icefold_table::partition::Term;
use icefold_table::schema::ColumnPath;

/// The columns, with ids counted on from `last_id`.
pub(crate) fn fields(columns: &[ColumnDefinition], last_id: &mut i32) -> Result<Vec<NestedFieldRef>> {
    columns.iter().map(|definition| column(definition, last_id)).collect()
}

pub(crate) fn column(definition: &ColumnDefinition, last_id: &mut i32) -> Result<NestedFieldRef> {
    let made = field(&definition.name, &definition.kind, definition.required, last_id)
        .map_err(|cause| cause.context(format_args!("column {}", definition.name)))?;
    Ok(Arc::new(NestedField { doc: definition.comment.clone(), ..made }))
}

pub(crate) fn check_distinct(fields: &[NestedFieldRef]) -> Result<()> {
    let mut seen = HashSet::new();
    for field in fields {
        if !seen.insert(field.name.to_lowercase()) {
            bail!(Invalid, "the column {} is there twice; give one of them another name", field.name);
        }
        if let Type::Struct(inner) = &*field.field_type {
            check_distinct(inner.fields())?;
        }
    }
    Ok(())
}

pub(crate) fn field(name: &str, kind: &TypeName, required: bool, last_id: &mut i32) -> Result<NestedField> {
    let kind = match kind {
        TypeName::Primitive(name, numbers) if name == "VARIANT" && numbers.is_empty() => {
            Type::Variant(iceberg::spec::VariantType)
        }
        TypeName::Primitive(name, numbers) => primitive(name, numbers)?.into(),
        TypeName::Struct(children) => StructType::new(fields(children, last_id)?).into(),
        TypeName::Array(element) => ListType::new(field("element", element, false, last_id)?.into()).into(),
        TypeName::Map(key, value) => {
            MapType::new(field("key", key, true, last_id)?.into(), field("value", value, false, last_id)?.into()).into()
        }
    };
    *last_id += 1;
    Ok(NestedField::new(*last_id, name, kind, required))
}

fn primitive(name: &str, numbers: &[u64]) -> Result<PrimitiveType> {
    use PrimitiveType::*;
    Ok(match (name, numbers) {
        ("BOOLEAN" | "BOOL", []) => Boolean,
        ("INT" | "INTEGER" | "SMALLINT" | "TINYINT" | "SHORT" | "BYTE", []) => Int,
        ("BIGINT" | "LONG", []) => Long,
        ("FLOAT" | "REAL", []) => Float,
        ("DOUBLE" | "DOUBLE PRECISION", []) => Double,
        ("DECIMAL" | "NUMERIC" | "DEC", [] | [_] | [_, _]) => {
            match (numbers.first().unwrap_or(&10), numbers.get(1).unwrap_or(&0)) {
                (&precision @ 1..=38, &scale) if scale <= precision => {
                    Decimal { precision: precision as u32, scale: scale as u32 }
                }
                _ => bail!(Invalid, "a decimal has 1 to 38 digits, and at most that many after the point"),
            }
        }
        ("DATE", []) => Date,
        ("TIME", [] | [..=6]) => Time,
        ("TIMESTAMP_NTZ" | "TIMESTAMP WITHOUT TIME ZONE", [] | [..=6]) => Timestamp,
        // As in Spark, a plain TIMESTAMP is an instant.
        (
            "TIMESTAMP"
            | "TIMESTAMPTZ"
            | "TIMESTAMP_LTZ"
            | "TIMESTAMP WITH TIME ZONE"
            | "TIMESTAMP WITH LOCAL TIME ZONE",
            [] | [..=6],
        ) => Timestamptz,
        ("TIMESTAMP_NS", []) => TimestampNs,
        ("TIMESTAMPTZ_NS", []) => TimestamptzNs,
        ("STRING" | "TEXT" | "VARCHAR" | "CHAR", [] | [_]) => String,
        ("UUID", []) => Uuid,
        ("FIXED", &[length @ 1..=0xFFFF]) => Fixed(length),
        ("BINARY" | "BYTEA" | "VARBINARY", []) => Binary,
        _ => bail!(
            Invalid,
            "{name}{} is not a type that Iceberg has",
            if numbers.is_empty() { "" } else { " with those numbers" }
        ),
    })
}

/// A type as SQL spells it.
pub fn type_sql(kind: &Type) -> String {
    match kind {
        Type::Primitive(PrimitiveType::Long) => "bigint".into(),
        Type::Primitive(PrimitiveType::Timestamp) => "timestamp_ntz".into(),
        Type::Primitive(PrimitiveType::Timestamptz) => "timestamp".into(),
        Type::Primitive(PrimitiveType::Fixed(length)) => format!("fixed({length})"),
        Type::Primitive(PrimitiveType::Decimal { precision, scale }) => format!("decimal({precision},{scale})"),
        Type::Struct(inner) => {
            format!("struct<{}>", Vec::from_iter(inner.fields().iter().map(|field| field_sql(field, ":"))).join(","))
        }
        Type::List(list) => format!("array<{}>", type_sql(&list.element_field.field_type)),
        Type::Map(map) => {
            format!("map<{},{}>", type_sql(&map.key_field.field_type), type_sql(&map.value_field.field_type))
        }
        other => other.to_string(),
    }
}

pub(crate) fn field_sql(field: &NestedField, separator: &str) -> String {
    let comment = field.doc.as_ref().map(|doc| format!(" COMMENT {}", quote_text(doc))).unwrap_or_default();
    format!(
        "{}{separator}{}{}{comment}",
        quote_name(&field.name),
        type_sql(&field.field_type),
        if field.required { " NOT NULL" } else { "" }
    )
}

/// A column or struct field as SQL spells it.
pub fn column_sql(column: &ColumnPath) -> String {
    column.names().map(quote_name).collect::<Vec<_>>().join(".")
}

/// A partition field, named as Spark names it.
pub(crate) fn partition_field(written: &PartitionTerm, fields: &[NestedFieldRef]) -> Result<UnboundPartitionField> {
    let Term { column, transform } = term(written, fields, "partition")?;
    let name = match transform {
        Transform::Identity => column.to_string(),
        Transform::Bucket(_) => format!("{column}_bucket"),
        Transform::Truncate(_) => format!("{column}_trunc"),
        of_time => format!("{column}_{of_time}"),
    };
    Ok(UnboundPartitionField { source_id: column.id, field_id: None, name, transform })
}

/// A column or a transform of one. Errors say that one cannot `verb` by it.
pub(crate) fn term(term: &PartitionTerm, fields: &[NestedFieldRef], verb: &str) -> Result<Term> {
    let column = ColumnPath::by_name(fields, &term.column.0)?;
    let transform = match (term.transform.as_deref().unwrap_or("identity"), term.argument) {
        ("identity", None) => Transform::Identity,
        ("year" | "years", None) => Transform::Year,
        ("month" | "months", None) => Transform::Month,
        ("day" | "days" | "date", None) => Transform::Day,
        ("hour" | "hours" | "date_hour", None) => Transform::Hour,
        ("bucket", Some(count @ 1..=0x7FFF_FFFF)) => Transform::Bucket(count as u32),
        ("truncate", Some(width @ 1..=0x7FFF_FFFF)) => Transform::Truncate(width as u32),
        (name, _) => bail!(
            Invalid,
            "cannot {verb} by {name}; write a column, year(c), month(c), day(c), hour(c), bucket(16, c) or truncate(4, c)"
        ),
    };
    let unfit = |_| {
        error!(
            Invalid,
            "cannot {verb} by {transform} of {column}, which is a {}",
            type_sql(&column.kind.clone().into())
        )
    };
    transform.result_type(&column.kind.clone().into()).map_err(unfit)?;
    Ok(Term { column, transform })
}

/// A transform of a column as SQL spells it.
pub fn transform_sql(transform: Transform, column: &str) -> String {
    match transform {
        Transform::Identity => column.into(),
        Transform::Bucket(count) => format!("bucket({count}, {column})"),
        Transform::Truncate(width) => format!("truncate({width}, {column})"),
        other => format!("{other}({column})"),
    }
}
