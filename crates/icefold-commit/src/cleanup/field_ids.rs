//! Tells from two tables' schemas whether one could read the other's files by their field IDs.
//!
//! An engine's API appends another table's file as it is, and leaves no sign but in the manifests. Reading those of a
//! whole catalog is slow, so clean-up passes over the tables to which the files could be of no use.

use iceberg::spec::{PrimitiveType, Schema, TableMetadata, Type};

/// Types of which no engine reads one family as another. Coarser than Iceberg's promotions, to err towards keeping.
#[derive(PartialEq)]
enum Family {
    Boolean,
    Integer,
    Fraction,
    Bytes,
    Nested,
}

fn family(of: &Type) -> Family {
    use PrimitiveType as P;
    match of.as_primitive_type() {
        Some(P::Boolean) => Family::Boolean,
        Some(P::Int | P::Long | P::Date | P::Time) => Family::Integer,
        Some(P::Timestamp | P::Timestamptz | P::TimestampNs | P::TimestamptzNs) => Family::Integer,
        Some(P::Float | P::Double | P::Decimal { .. }) => Family::Fraction,
        Some(P::String | P::Uuid | P::Fixed(_) | P::Binary) => Family::Bytes,
        None => Family::Nested,
    }
}

/// Whether no column has the ID of a field of another family. Names do not count, and a missing column reads as null.
fn schemas_agree(one: &Schema, other: &Schema) -> bool {
    one.as_struct().fields().iter().all(|column| {
        other.field_by_id(column.id).is_none_or(|field| family(&field.field_type) == family(&column.field_type))
    })
}

/// Whether any schema of one table agrees with any of the other, since they may have grown apart after sharing a file.
pub(super) fn agree(one: &TableMetadata, other: &TableMetadata) -> bool {
    one.schemas_iter().any(|own| other.schemas_iter().any(|theirs| schemas_agree(own, theirs)))
}
