//! The WHERE of an OPTIMIZE, as people write it.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, ident};
use iceberg::spec::{PrimitiveType, Type};
use icefold_base::{bail, error, names};
use icefold_sql::Dialect;
use icefold_table::Table;
use icefold_table::predicate::Predicate;
use icefold_table::schema::{ColumnPath, Form, Strings};
use sqlparser::ast::{self, BinaryOperator, Ident, visit_expressions, visit_expressions_mut};

use super::{Translator, column_names};
use crate::session::Extension;
use crate::session::error::{Failure, Result};

/// One condition, from SQL or from the builder.
#[derive(Debug, Clone)]
pub(crate) enum Filter {
    /// In this dialect, or else in the session's.
    Sql(Box<ast::Expr>, Option<Dialect>),
    Built(Box<Expr>),
    Translated(Predicate),
}

/// The predicate that chooses files. Every part of `filters` must say something about bounds or partitions.
pub(crate) fn choose_files(state: &SessionState, table: &Table, filters: &[Filter]) -> Result<Predicate> {
    let arrow =
        Form { strings: Strings::Offsets, zone: Extension::in_config(state.config()).zone() }.schema(table.fields())?;
    let schema = Arc::new(DFSchema::try_from(arrow.clone())?);
    let mut translator = Translator { is_for_rewrite: true, ..Translator::new(state, table.fields(), &arrow)? };
    let mut parts = Vec::new();
    for filter in filters {
        let expr = match filter {
            Filter::Translated(predicate) => {
                parts.push(predicate.clone());
                continue;
            }
            Filter::Built(expr) => {
                (**expr).clone().transform_up(|part| Ok(Transformed::yes(fitted(part, table, &schema)?)))?.data
            }
            Filter::Sql(sql, dialect) => {
                let dialect = dialect.unwrap_or_else(|| Extension::in_config(state.config()).dialect());
                icefold_expr::plan_condition(state, dialect, with_exact_names((**sql).clone(), table)?, &schema)?
            }
        };
        if !matches!(expr.get_type(&schema)?, DataType::Boolean | DataType::Null) {
            bail!(Invalid, "the WHERE of OPTIMIZE must be a condition, and {} is none", expr.human_display());
        }
        parts.push(translator.translate(&icefold_expr::constant_folded(state, expr, &schema)?));
        if let Some(unknown) = translator.unknown.first() {
            // What SQL has been lowered to is no longer what the user wrote.
            let shown =
                if let Filter::Sql(sql, _) = filter { sql.to_string() } else { unknown.human_display().to_string() };
            bail!(
                Invalid,
                "OPTIMIZE cannot choose files by {shown}, which says nothing about their bounds or partitions; compare a column with a constant"
            );
        }
    }
    Ok(Predicate::All(parts))
}

/// Gives each column its exact spelling, and makes a string of anything else in double quotes.
fn with_exact_names(mut expr: ast::Expr, table: &Table) -> Result<ast::Expr> {
    let is_string = |ident: &Ident| {
        ident.quote_style == Some('"') && matches!(exact_names(table, std::slice::from_ref(ident)), Ok(None))
    };
    let check = |comparison: &ast::Expr| {
        use BinaryOperator::*;
        let operands: Vec<&ast::Expr> = match comparison {
            ast::Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship, right } => {
                vec![left, right]
            }
            ast::Expr::Like { expr, pattern, .. } => vec![expr, pattern],
            ast::Expr::InList { expr, list, .. } => [&**expr].into_iter().chain(list).collect(),
            ast::Expr::Between { expr, low, high, .. } => vec![expr, low, high],
            ast::Expr::IsNull(operand) | ast::Expr::IsNotNull(operand) => vec![operand],
            _ => return Ok(()),
        };
        let (mut columns, mut quoted_column, mut string) = (0, None, None);
        for operand in operands {
            let _ = visit_expressions(operand, |part| {
                match part {
                    ast::Expr::Identifier(ident) if is_string(ident) => drop(string.get_or_insert(ident.value.clone())),
                    ast::Expr::Value(text) => string = string.take().or(text.value.clone().into_string()),
                    ast::Expr::Identifier(ident) if ident.quote_style == Some('"') => {
                        (columns, quoted_column) = (columns + 1, Some(ident.value.clone()))
                    }
                    ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) => columns += 1,
                    _ => {}
                }
                ControlFlow::<()>::Continue(())
            });
        }
        match (columns, string, quoted_column) {
            (0, Some(text), _) => {
                let hint = names::suggestion(&text, table.fields().iter().map(|field| &field.name));
                bail!(
                    Invalid,
                    "the comparison {comparison} has no column, since table {} has none called {text}{hint}",
                    table.name()
                )
            }
            (2.., _, Some(name)) => {
                bail!(
                    Invalid,
                    "the comparison {comparison} is ambiguous, since \"{name}\" is also a column; write '{name}' for the string"
                )
            }
            _ => Ok(()),
        }
    };
    let stop = |result: Result<()>| result.map_or_else(ControlFlow::Break, ControlFlow::Continue);
    visit_expressions(&expr, |part| stop(check(part))).break_value().map_or(Ok(()), Err)?;

    let respell = |part: &mut ast::Expr| {
        let idents = match part {
            ast::Expr::Identifier(ident) if is_string(ident) => {
                *part = ast::Expr::value(ast::Value::SingleQuotedString(ident.value.clone()));
                return Ok(());
            }
            ast::Expr::Identifier(ident) => std::slice::from_mut(ident),
            ast::Expr::CompoundIdentifier(idents) => &mut idents[..],
            _ => return Ok(()),
        };
        // The table's own name may come first.
        let is_qualified = idents.len() > 1
            && idents[0].value.eq_ignore_ascii_case(&table.name().name)
            && exact_names(table, idents)?.is_none();
        let idents = &idents[usize::from(is_qualified)..];
        let Some(mut exact) = exact_names(table, idents)? else {
            let parts: Vec<&str> = idents.iter().map(|ident| ident.value.as_str()).collect();
            return ColumnPath::by_name(table.fields(), &parts).map(drop).map_err(Failure::from);
        };
        *part = if exact.len() == 1 {
            ast::Expr::Identifier(exact.remove(0))
        } else {
            ast::Expr::CompoundIdentifier(exact)
        };
        Ok(())
    };
    visit_expressions_mut(&mut expr, |part| stop(respell(part))).break_value().map_or(Ok(expr), Err)
}

fn exact_names(table: &Table, idents: &[Ident]) -> Result<Option<Vec<Ident>>> {
    let (mut siblings, mut exact) = (table.fields(), Vec::new());
    for ident in idents {
        let Some(field) = names::find(&ident.value, siblings, |field| &field.name)? else { return Ok(None) };
        siblings = if let Type::Struct(inner) = &*field.field_type { inner.fields() } else { &[] };
        exact.push(Ident::with_quote('"', &field.name));
    }
    Ok(Some(exact))
}

/// For the builder: spells a column exactly, and gives the literals that a column is compared with that column's type.
fn fitted(mut expr: Expr, table: &Table, schema: &DFSchema) -> Result<Expr> {
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::Column(column) => {
            let field = names::find(&column.name, table.fields(), |field| &field.name)?;
            let hint = || names::suggestion(&column.name, table.fields().iter().map(|field| &field.name));
            return Ok(ident(
                &field.ok_or_else(|| error!(NotFound, "there is no column {}{}", column.name, hint()))?.name,
            ));
        }
        Expr::BinaryExpr(binary) if binary.op.supports_propagation() => vec![&mut binary.left, &mut binary.right],
        Expr::InList(list) => [&mut *list.expr].into_iter().chain(&mut list.list).collect(),
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        _ => Vec::new(),
    };
    let Some(compared) = operands.iter().find(|operand| operand.any_column_refs()).map(|operand| (**operand).clone())
    else {
        return Ok(expr);
    };
    let wanted = compared.get_type(schema)?;
    let is_uuid = column_names(&compared)
        .and_then(|names| ColumnPath::by_name(table.fields(), &names).ok())
        .is_some_and(|c| c.kind == PrimitiveType::Uuid);
    for operand in operands {
        let Expr::Literal(literal, _) = operand else { continue };
        let fitted = match literal.try_as_str().flatten() {
            Some(text) if is_uuid => uuid::Uuid::parse_str(text)
                .ok()
                .map(|uuid| ScalarValue::FixedSizeBinary(16, Some(uuid.into_bytes().into()))),
            Some(_) => literal.cast_to(&wanted).ok(),
            None if wanted == DataType::Utf8 || (wanted == DataType::Float32 && literal.data_type().is_numeric()) => {
                literal.cast_to(&wanted).ok()
            }
            None => continue,
        };
        *literal = fitted.ok_or_else(|| {
            error!(
                Invalid,
                "'{literal}' cannot be compared with {}, which is of type {wanted}",
                compared.human_display()
            )
        })?;
    }
    Ok(expr)
}
