//! The syntax of Spark's dialect, as marked calls of its functions.

use std::collections::HashSet;

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use sqlparser::ast::*;

use crate::builtins::is_added;
use crate::marks::{Mark, take};
use crate::spark::{is_aggregate, is_function, is_window_function};

fn text(value: impl ToString) -> Expr {
    Expr::value(Value::SingleQuotedString(value.to_string()))
}

fn call(name: &str, values: Vec<Expr>) -> Expr {
    Mark::Call(name).on(Expr::Struct { values, fields: Vec::new() })
}

pub(super) fn name_of(function: &Function) -> String {
    function.name.to_string().replace(['`', '"'], "").to_lowercase()
}

/// An interval as counts and units.
pub(super) fn interval_text(interval: &Interval) -> Result<String> {
    let value = match &*interval.value {
        Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text) | Value::Number(text, _), .. }) => {
            text.trim()
        }
        other => {
            return plan_err!(
                "an interval must be written out, and {other} is not; multiply one, as in n * INTERVAL 1 DAY"
            );
        }
    };
    let units: &[&str] = match (&interval.leading_field, &interval.last_field) {
        (None, _) => return Ok(value.into()),
        (Some(unit), None) => return Ok(format!("{value} {unit}")),
        (Some(DateTimeField::Year), Some(DateTimeField::Month)) => &["year", "month"],
        (Some(first), Some(last)) => {
            let all = &["day", "hour", "minute", "second"];
            let place = |unit: &DateTimeField| all.iter().position(|own| unit.to_string().eq_ignore_ascii_case(own));
            place(first).zip(place(last)).and_then(|(first, last)| all.get(first..=last)).unwrap_or_default()
        }
    };
    let (sign, counts) = value.strip_prefix('-').map_or(("", value), |rest| ("-", rest));
    let counts = Vec::from_iter(counts.split([' ', ':', '-']));
    if counts.len() != units.len() {
        return plan_err!("{interval} is not an interval");
    }
    Ok(Vec::from_iter(counts.iter().zip(units).map(|(count, unit)| format!("{sign}{count} {unit}"))).join(" "))
}

/// Names each computed column by its text, as Spark roughly does. The plan's own names would show its kernels.
pub(super) fn name_items(items: &mut [SelectItem]) -> Result<()> {
    let is_explode = |expr: &Expr| matches!(expr, Expr::Function(own) if name_of(own) == "explode");
    let (mut seen, mut explodes) = (HashSet::new(), 0);
    for (place, item) in items.iter_mut().enumerate() {
        let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else { continue };
        explodes += usize::from(is_explode(expr));
        if let SelectItem::UnnamedExpr(expr) = item {
            let name = match expr {
                Expr::Identifier(own) => own.value.clone(),
                Expr::CompoundIdentifier(parts) => parts.last().map(|own| own.value.clone()).unwrap_or_default(),
                _ if is_explode(expr) => "col".into(),
                _ => expr.to_string().replace('"', ""),
            };
            let is_column = matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
            let is_new = seen.insert(if is_column { expr.to_string() } else { name.clone() });
            if !is_column || !is_new {
                let name = if is_new { name } else { format!("{name}_{}", place + 1) };
                *item = SelectItem::ExprWithAlias { expr: take(expr), alias: Ident::with_quote('"', name) };
            } else if matches!(expr, Expr::CompoundIdentifier(_)) {
                *expr = Mark::Item.on(take(expr));
            }
        }
    }
    if explodes > 1 { plan_err!("a SELECT may have one explode; put the other in a subquery") } else { Ok(()) }
}

/// The column of Spark's `range` is `id`.
pub(super) fn name_range(alias: &mut Option<TableAlias>) {
    let alias =
        alias.get_or_insert(TableAlias { explicit: true, name: Ident::new("range"), columns: Vec::new(), at: None });
    if alias.columns.is_empty() {
        alias.columns.push(TableAliasColumnDef::from_name("id"));
    }
}

/// Makes text of a unit that is written like a column, as in `timestampadd(DAY, 1, ts)`.
pub(super) fn reshape(expr: &mut Expr) {
    let Expr::Function(function) = expr else { return };
    let takes_unit = ["timestampadd", "timestampdiff", "dateadd", "date_add", "datediff", "date_diff"]
        .contains(&&*name_of(function));
    if let FunctionArguments::List(list) = &mut function.args
        && let (true, [FunctionArg::Unnamed(FunctionArgExpr::Expr(unit)), _, _]) = (takes_unit, &mut list.args[..])
        && let Expr::Identifier(name) = unit
    {
        *unit = text(&name.value);
    }
}

/// Marks what is particular to this dialect, and refuses syntax that Spark does not have.
pub(super) fn mark(expr: &mut Expr, state: &SessionState) -> Result<()> {
    let optional = |own: Option<Box<Expr>>| own.map(|own| *own);
    let negated_if = |is_negated, test: Expr| if is_negated { call("not", vec![test]) } else { test };
    *expr = match take(expr) {
        Expr::Function(own) => function(own, state)?,
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => call("negative", vec![*expr]),
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } => call("positive", vec![*expr]),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => call("not", vec![*expr]),
        Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => call("~", vec![*expr]),
        Expr::RLike { negated, expr, pattern, .. } => negated_if(negated, call("rlike", vec![*expr, *pattern])),
        Expr::Extract { field, expr, .. } => call("date_part", vec![text(field), *expr]),
        Expr::Position { expr, r#in } => call("locate", vec![*expr, *r#in]),
        Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call("ceil", vec![*expr])
        }
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call("floor", vec![*expr])
        }
        Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
            call("substr", [*expr, *from].into_iter().chain(optional(substring_for)).collect())
        }
        Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                _ => "trim",
            };
            // With two arguments, these take the characters first.
            call(
                name,
                optional(trim_what).into_iter().chain([*expr]).chain(trim_characters.unwrap_or_default()).collect(),
            )
        }
        own @ (Expr::Like { .. } | Expr::ILike { .. }) => Mark::Node.on(own),
        Expr::Array(own) => call("array", own.elem),
        Expr::Struct { values, fields } if fields.is_empty() => call("named_struct", named_fields(values)),
        own @ (Expr::Ceil { .. } | Expr::Floor { .. } | Expr::Substring { .. } | Expr::Overlay { .. }) => {
            let name = own.to_string().split('(').next().unwrap_or_default().to_lowercase();
            return plan_err!("this form of {name} is not confirmed against Spark, and so is refused in its dialect");
        }
        Expr::AtTimeZone { .. } => return plan_err!("Spark has no AT TIME ZONE; use from_utc_timestamp"),
        Expr::SimilarTo { .. } => return plan_err!("Spark has no SIMILAR TO; use RLIKE"),
        other => other,
    };
    Ok(())
}

fn named_fields(values: Vec<Expr>) -> Vec<Expr> {
    let pair = |(place, value): (usize, Expr)| match value {
        Expr::Named { expr, name } => [text(name.value), *expr],
        Expr::Identifier(ref name) => [text(&name.value), value],
        Expr::CompoundIdentifier(ref parts) if let Some(name) = parts.last() => [text(&name.value), value],
        _ => [text(format!("col{}", place + 1)), value],
    };
    values.into_iter().enumerate().flat_map(pair).collect()
}

fn function(mut function: Function, state: &SessionState) -> Result<Expr> {
    let name = name_of(&function);
    let renamed =
        |function: Function, name: &str| Expr::Function(Function { name: vec![Ident::new(name)].into(), ..function });
    match &*name {
        "count" | "grouping" => return Ok(Expr::Function(function)),
        "explode" => return Ok(Mark::Node.on(renamed(function, "unnest"))),
        _ if is_window_function(&name) && function.over.is_some() => {
            let name = if name == "first" || name == "last" { format!("{name}_value") } else { name };
            return Ok(Mark::Aggregate(&name).on(renamed(function, &name)));
        }
        // Any that takes IGNORE NULLS will do until it is lowered.
        _ if is_aggregate(&name) => return Ok(Mark::Aggregate(&name).on(renamed(function, "array_agg"))),
        _ if is_function(&name) => {}
        _ if is_added(state, &name) => return Ok(Expr::Function(function)),
        _ if is_window_function(&name) => return plan_err!("{name} needs an OVER clause"),
        _ => {
            return plan_err!(
                "the function {name} is not confirmed against Spark, and so is refused in its dialect; \
                 DataFusion's functions run after SET icefold.dialect = 'datafusion'"
            );
        }
    }
    let is_plain = function.filter.is_none() && function.over.is_none() && function.null_treatment.is_none();
    let argument = |own| if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = own { Some(expr) } else { None };
    let arguments = match std::mem::replace(&mut function.args, FunctionArguments::None) {
        FunctionArguments::None => Some(Vec::new()),
        FunctionArguments::List(list) if list.clauses.is_empty() && list.duplicate_treatment.is_none() => {
            list.args.into_iter().map(argument).collect()
        }
        _ => None,
    };
    match arguments.filter(|_| is_plain && function.within_group.is_empty()) {
        Some(arguments) => Ok(call(&name, arguments)),
        None => plan_err!("{name} takes plain arguments, and no names or clauses"),
    }
}
