//! Marks the parts of a statement that the dialect lowers, and spells out those that DataFusion would misread.

mod relations;
mod spark;

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::execution::SessionState;
use icefold_sql::Dialect;
use sqlparser::ast::*;

use crate::lower::balanced;
use crate::marks::{Mark, take};

/// What only the text of a statement shows, and not its plan.
#[derive(Debug, Clone, Default)]
pub struct Spelling {
    /// A form that Spark would read otherwise.
    pub ambiguous: Option<String>,
    /// Whether an order that decides a value has a key without `NULLS FIRST` or `NULLS LAST`.
    pub leaves_null_order_open: bool,
}

impl Spelling {
    /// Adds what another part shows, such as a view.
    pub fn add(&mut self, other: &Self) {
        self.ambiguous = self.ambiguous.take().or_else(|| other.ambiguous.clone());
        self.leaves_null_order_open |= other.leaves_null_order_open;
    }
}

/// Prepares `statement` for a session that is adapted to `dialect`. It can be planned then, and no longer be shown.
pub fn respell(statement: &mut impl VisitMut, dialect: Dialect, state: &SessionState) -> Result<Spelling> {
    let mut speller =
        Speller { is_spark: dialect == Dialect::Spark, has_using: false, state, spelling: Spelling::default() };
    statement.visit(&mut speller).break_value().map_or(Ok(speller.spelling), Err)
}

struct Speller<'a> {
    is_spark: bool,
    /// Whether a join with `USING` has come so far.
    has_using: bool,
    state: &'a SessionState,
    spelling: Spelling,
}

type Flow = ControlFlow<DataFusionError>;

fn flow(result: Result<()>) -> Flow {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn joined(terms: Vec<Expr>, op: BinaryOperator) -> Expr {
    let join = |left: Expr, right: Expr| Expr::BinaryOp { left: left.into(), op: op.clone(), right: right.into() };
    balanced(terms, &join).unwrap_or(Expr::value(Value::Boolean(op == BinaryOperator::And)))
}

/// Takes the marks off numbers and intervals, where DataFusion wants them as they are written.
fn unmark(expr: &mut impl VisitMut) {
    let _ = visit_expressions_mut(expr, |part| {
        if let Expr::BinaryOp { left, op, .. } = part
            && let Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text), .. }) = &**left
        {
            match Mark::of(op) {
                Some(Mark::Number) => *part = Expr::value(Value::Number(text.trim_end_matches('L').into(), false)),
                Some(Mark::Interval) => {
                    let (leading_field, leading_precision, last_field, fractional_seconds_precision) =
                        Default::default();
                    let value = take(left).into();
                    *part = Expr::Interval(Interval {
                        value,
                        leading_field,
                        leading_precision,
                        last_field,
                        fractional_seconds_precision,
                    });
                }
                _ => {}
            }
        }
        ControlFlow::<()>::Continue(())
    });
}

/// A bare number in ORDER BY or GROUP BY is a column's place.
fn unmark_place(key: &mut Expr) {
    if matches!(key, Expr::BinaryOp { op, .. } if Mark::of(op) == Some(Mark::Number)) {
        unmark(key);
    }
}

/// Looking for rows of constants finds the same, whether a null differs from them or makes the answer unknown.
fn has_rows_that_nulls_decide(expr: &Expr) -> bool {
    let is_row = |own: &Expr| matches!(own, Expr::Tuple(_));
    let is_known = |own: &Expr| match own {
        Expr::Value(own) => own.value != Value::Null,
        other => matches!(other, Expr::TypedString(_) | Expr::UnaryOp { .. }),
    };
    let is_constant = |row: &Expr| matches!(row, Expr::Tuple(values) if values.iter().all(is_known));
    match expr {
        Expr::InList { expr, list, negated } => is_row(expr) && (*negated || !list.iter().all(is_constant)),
        Expr::BinaryOp { left, op, right } => is_row(left) && (*op != BinaryOperator::Eq || !is_constant(right)),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } | Expr::IsFalse(expr) | Expr::IsNull(expr) => visit_expressions(
            expr,
            |part| if is_row(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) },
        )
        .is_break(),
        _ => false,
    }
}

impl Speller<'_> {
    fn note_order(&mut self, keys: &[OrderByExpr]) {
        self.spelling.leaves_null_order_open |= keys.iter().any(|key| key.options.nulls_first.is_none());
    }

    fn window(&mut self, window: &mut WindowSpec) {
        self.note_order(&window.order_by);
        unmark(&mut window.window_frame);
        window.partition_by.iter_mut().for_each(unmark_place);
    }

    /// Rows are compared column by column, each in its own type. Spark takes their nulls to be equal.
    fn equal_rows(&self, left: &[Expr], right: &Expr) -> Result<Expr> {
        let right = match right {
            Expr::Tuple(right) if right.len() == left.len() => right,
            other => return plan_err!("{other} is not a row of {} values", left.len()),
        };
        let op = if self.is_spark { BinaryOperator::Spaceship } else { BinaryOperator::Eq };
        let equal =
            |(a, b): (&Expr, &Expr)| Expr::BinaryOp { left: a.clone().into(), op: op.clone(), right: b.clone().into() };
        Ok(joined(left.iter().zip(right).map(equal).collect(), BinaryOperator::And))
    }

    /// Before its parts are marked.
    fn reshape(&mut self, expr: &mut Expr) -> Result<()> {
        use BinaryOperator::{And, Eq, NotEq, Or};
        let negated_if = |is_negated, test: Expr| match is_negated {
            true => Expr::UnaryOp { op: UnaryOperator::Not, expr: test.into() },
            false => Expr::Nested(test.into()),
        };
        if has_rows_that_nulls_decide(expr) {
            self.spelling
                .ambiguous
                .get_or_insert("a comparison of rows, in which Spark takes nulls to be equal".into());
        }
        match expr {
            Expr::BinaryOp { op: op @ (And | Or), .. } => {
                let (op, mut terms, mut rest) = (op.clone(), Vec::new(), vec![take(expr)]);
                while let Some(next) = rest.pop() {
                    match next {
                        Expr::BinaryOp { left, op: own, right } if own == op => rest.extend([*right, *left]),
                        term => terms.push(term),
                    }
                }
                *expr = joined(terms, op);
            }
            Expr::BinaryOp { left, op: op @ (Eq | NotEq), right }
                if let (Expr::Tuple(row), Expr::Tuple(_)) = (&**left, &**right) =>
            {
                *expr = negated_if(*op == NotEq, self.equal_rows(row, right)?)
            }
            Expr::InList { expr: operand, list, negated }
                if let (Expr::Tuple(row), Some(Expr::Tuple(_))) = (&**operand, list.first()) =>
            {
                let tests = list.iter().map(|item| self.equal_rows(row, item)).collect::<Result<_>>()?;
                *expr = negated_if(*negated, joined(tests, Or));
            }
            Expr::Tuple(values) => *expr = Expr::Struct { values: std::mem::take(values), fields: Vec::new() },
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand }
                if let Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) = &**operand =>
            {
                *expr = Expr::value(Value::Number(format!("-{digits}"), false))
            }
            Expr::Interval(interval) if self.is_spark => {
                *expr = Mark::Interval.on_text(spark::interval_text(interval)?)
            }
            Expr::Cast {
                data_type: DataType::Decimal(ExactNumberInfo::None) | DataType::Numeric(ExactNumberInfo::None),
                ..
            } => {
                self.spelling
                    .ambiguous
                    .get_or_insert("DECIMAL without a precision, which in Spark has no fraction".into());
            }
            Expr::Trim { trim_characters: Some(_), .. } => {
                self.spelling
                    .ambiguous
                    .get_or_insert("trim with two arguments, which Spark takes in the other order".into());
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                // DataFusion takes a field of anything but a column only as a string.
                let is_column = matches!(**root, Expr::Identifier(_));
                for access in access_chain.iter_mut().skip_while(|own| is_column && matches!(own, AccessExpr::Dot(_))) {
                    if let AccessExpr::Dot(Expr::Identifier(name)) = access {
                        *access = AccessExpr::Dot(Expr::value(Value::SingleQuotedString(name.value.clone())));
                    }
                }
            }
            _ if self.is_spark => spark::reshape(expr),
            _ => {}
        }
        Ok(())
    }

    fn mark(&mut self, expr: &mut Expr) -> Result<()> {
        if let Expr::Function(call) = expr {
            self.note_order(&call.within_group);
            if let Some(WindowType::WindowSpec(window)) = &mut call.over {
                self.window(window);
            }
            if let FunctionArguments::List(list) = &call.args {
                for clause in &list.clauses {
                    if let FunctionArgumentClause::OrderBy(keys) = clause {
                        self.note_order(keys);
                    }
                }
            }
        }
        match expr {
            Expr::Value(ValueWithSpan { value: Value::Number(text, _), .. })
                if self.is_spark || text.parse::<i64>().is_err() =>
            {
                *expr = Mark::Number.on_text(std::mem::take(text));
            }
            Expr::CompoundIdentifier(_) if self.has_using => *expr = Mark::Qualified.on(take(expr)),
            Expr::Interval(interval) => unmark(&mut interval.value),
            Expr::InList { .. }
            | Expr::Between { .. }
            | Expr::Case { .. }
            | Expr::Cast { .. }
            | Expr::TypedString(_)
            | Expr::IsDistinctFrom(..)
            | Expr::IsNotDistinctFrom(..)
            | Expr::InSubquery { .. }
            | Expr::Subquery(_)
            | Expr::Exists { .. } => *expr = Mark::Node.on(take(expr)),
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => {
                // Here a subquery is no value, and DataFusion must see it as it is.
                if let Expr::BinaryOp { left, op, .. } = &mut **right
                    && let (Expr::Subquery(_), Some(Mark::Node)) = (&**left, Mark::of(op))
                {
                    **right = take(left);
                }
                *expr = Mark::Node.on(take(expr));
            }
            _ if self.is_spark => spark::mark(expr, self.state)?,
            Expr::AtTimeZone { timestamp, .. } => {
                // Here DataFusion takes an operator, which a mark is, only in brackets.
                **timestamp = Expr::Nested(take(timestamp).into());
                *expr = Mark::Node.on(take(expr));
            }
            Expr::Function(_) => *expr = Mark::Node.on(take(expr)),
            _ => {}
        }
        Ok(())
    }
}

fn mark_cells(body: &mut SetExpr) {
    match body {
        SetExpr::Values(values) => {
            let cells = values.rows.iter_mut().flat_map(|row| row.iter_mut());
            cells.filter(|cell| !matches!(cell, Expr::Value(_))).for_each(|cell| *cell = Mark::Cell.on(take(cell)))
        }
        SetExpr::SetOperation { left, right, .. } => [left, right].into_iter().for_each(|side| mark_cells(side)),
        _ => {}
    }
}

impl VisitorMut for Speller<'_> {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        flow(self.reshape(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        flow(self.mark(expr))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        self.has_using |= select.from.iter().any(relations::has_using);
        // DataFusion would pass over these words.
        if let GroupByExpr::Expressions(keys, modifiers) = &mut select.group_by {
            for modifier in std::mem::take(modifiers) {
                let sets = Vec::from_iter(std::mem::take(keys).into_iter().map(|key| vec![key]));
                keys.push(match modifier {
                    GroupByWithModifier::Rollup => Expr::Rollup(sets),
                    GroupByWithModifier::Cube => Expr::Cube(sets),
                    GroupByWithModifier::GroupingSets(own) => own,
                    other => return flow(plan_err!("GROUP BY takes no {other}")),
                });
            }
        }
        flow(if self.is_spark { spark::name_items(&mut select.projection) } else { Ok(()) })
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        let is_under_star = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
        if select.projection.iter().any(|item| matches!(item, SelectItem::QualifiedWildcard(..)))
            && select.from.iter().any(relations::has_using)
        {
            self.spelling.ambiguous.get_or_insert("t.* of a join with USING, where Spark puts the keys first".into());
        }
        select.from.iter_mut().for_each(|from| relations::mark_all(from, is_under_star));
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            keys.iter_mut().for_each(unmark_place);
        }
        for NamedWindowDefinition(_, window) in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = window {
                self.window(window);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        flow(relations::check_random_queries(query))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        mark_cells(&mut query.body);
        unmark(&mut query.limit_clause);
        if let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = &mut query.order_by {
            keys.iter_mut().for_each(|key| unmark_place(&mut key.expr));
            if query.limit_clause.is_some() {
                self.note_order(keys);
            }
            // Such keys would be planned before the types of the columns are settled.
            let is_computed = |key: &OrderByExpr| {
                !matches!(key.expr, Expr::Value(_) | Expr::Identifier(_) | Expr::CompoundIdentifier(_))
            };
            if !matches!(*query.body, SetExpr::Select(_)) && keys.iter().any(is_computed) {
                return flow(relations::close_using(query).and_then(|()| relations::settle_body(query)));
            }
        }
        flow(relations::close_using(query))
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        match factor {
            TableFactor::Table { name, args: Some(given), alias, .. } => {
                unmark(&mut given.args);
                if self.is_spark && name.to_string().eq_ignore_ascii_case("range") {
                    spark::name_range(alias);
                }
            }
            TableFactor::Derived { sample: Some(_), .. } => {
                return flow(plan_err!("TABLESAMPLE is not supported; choose rows with WHERE"));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
