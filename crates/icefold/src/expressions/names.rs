//! Names as they are typed.

use icefold_sql::ast::Name;
use sqlparser::ast::ObjectName;

pub(crate) fn name_of(name: &ObjectName) -> Name {
    Name(name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect())
}
