//! Queries of our own, for parts of the user's to be put into.

use icefold_base::error;
use icefold_sql::Dialect;
use sqlparser::ast;

use crate::session::error::Result;

pub(super) fn template(sql: &'static str) -> Result<Box<ast::Query>> {
    let parsed = sqlparser::parser::Parser::new(Dialect::DataFusion.grammar())
        .try_with_sql(sql)
        .and_then(|mut p| p.parse_query());
    Ok(parsed.map_err(|cause| error!(Internal, "{cause}"))?)
}
