//! Where DataFusion's planner calls on the dialect.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannedRelation, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, RelationPlanner,
    RelationPlannerContext, RelationPlanning, TypePlanner,
};
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use icefold_sql::Dialect;
use sqlparser::ast::{self, BinaryOperator, ExactNumberInfo, TableFactor, TimezoneInfo};

use crate::lower::{comparison, is_comparison, unified_exprs};
use crate::marks::{CELL, Mark, QUERY_WITH_USING, USING, USING_UNDER_STAR};
use crate::scope::{Purpose, Scope, WALL_CLOCK};
use crate::{native, relations, spark, subqueries, using};

#[derive(Debug, Clone)]
pub(crate) struct Planner {
    pub(crate) dialect: Dialect,
    pub(crate) zone: Arc<str>,
    pub(crate) picks_files: bool,
    /// The host's, which goes first.
    pub(crate) types: Option<Arc<dyn TypePlanner>>,
}

impl Planner {
    pub(crate) fn scope<'a>(&'a self, schema: &'a DFSchema) -> Scope<'a> {
        let rules: &'static dyn crate::scope::Rules =
            if self.dialect == Dialect::Spark { &spark::Spark } else { &native::Native };
        Scope { schema, zone: &self.zone, rules, picks_files: self.picks_files }
    }

    fn marked(&self, scope: Scope, mark: Mark, expr: Expr) -> Result<Expr> {
        let text = || {
            expr.as_literal()
                .and_then(|own| own.try_as_str()?)
                .ok_or_else(|| internal_datafusion_err!("a mark has no text"))
        };
        match (mark, self.dialect) {
            (Mark::Cell, _) => Ok(expr.alias(CELL)),
            (Mark::Qualified, _) => Ok(using::hidden_key(scope, &expr).unwrap_or(expr)),
            (Mark::Item, _) => Ok(spark::named_by_field(expr)),
            (Mark::Number, Dialect::DataFusion) => native::number(text()?),
            (Mark::Number, Dialect::Spark) => spark::number(text()?),
            (Mark::Interval, _) => spark::interval(text()?),
            (Mark::Call(name), _) => {
                let arguments = if let Expr::ScalarFunction(own) = expr { own.args } else { Vec::new() };
                spark::call(scope, name, scope.all_typed(arguments)?)
            }
            (Mark::Aggregate(name), _) => spark::aggregate(scope, name, expr),
            (Mark::Node, Dialect::DataFusion) => native::node(scope, subqueries::lowered(scope, expr)?),
            (Mark::Node, Dialect::Spark) => spark::node(scope, subqueries::lowered(scope, expr)?),
        }
    }
}

fn operator(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        BinaryOperator::Plus => Operator::Plus,
        BinaryOperator::Minus => Operator::Minus,
        BinaryOperator::Multiply => Operator::Multiply,
        BinaryOperator::Divide => Operator::Divide,
        BinaryOperator::Modulo => Operator::Modulo,
        _ => return None,
    })
}

impl ExprPlanner for Planner {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let (scope, RawBinaryExpr { op, left, right }) = (self.scope(schema), raw);
        Ok(PlannerResult::Planned(match (Mark::of(&op), operator(&op), self.dialect) {
            (Some(mark), ..) => self.marked(scope, mark, left)?,
            (_, Some(known), _) if is_comparison(known) => comparison(scope, left, known, right)?,
            (_, _, Dialect::Spark) => spark::binary(scope, left, &op, right)?,
            (_, Some(known), _) => {
                let [left, right] = native::operands(scope, left, known, right)?;
                binary_expr(left, known, right)
            }
            _ => return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
        }))
    }

    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        match self.dialect {
            Dialect::Spark => spark::field_access(self.scope(schema), raw).map(PlannerResult::Planned),
            Dialect::DataFusion => Ok(PlannerResult::Original(raw)),
        }
    }

    fn plan_array_literal(&self, items: Vec<Expr>, schema: &DFSchema) -> Result<PlannerResult<Vec<Expr>>> {
        unified_exprs(self.scope(schema), items, Purpose::Choice).map(PlannerResult::Original)
    }
}

impl RelationPlanner for Planner {
    /// A join of one relation, which no parser makes, marks a relation to settle.
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        match relation {
            TableFactor::NestedJoin { table_with_joins: only, alias } if only.joins.is_empty() => {
                let (empty, plan) = (DFSchema::empty(), context.plan(only.relation)?);
                let scope = self.scope(&empty);
                let (plan, alias) = match alias.as_ref().map(|own| own.name.value.as_str()) {
                    Some(USING) => (using::with_merged_keys(scope, self.dialect, plan, false)?, None),
                    Some(USING_UNDER_STAR) => (using::with_merged_keys(scope, self.dialect, plan, true)?, None),
                    Some(QUERY_WITH_USING) => (using::without_hidden_keys(plan)?, None),
                    _ => (relations::settled(scope, plan)?, alias),
                };
                Ok(RelationPlanning::Planned(PlannedRelation::new(plan, alias).into()))
            }
            other => Ok(RelationPlanning::Original(other.into())),
        }
    }
}

impl TypePlanner for Planner {
    fn plan_type_field(&self, written: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType::*;
        if let Some(field) = self.types.as_ref().map(|host| host.plan_type_field(written)).transpose()?.flatten() {
            return Ok(Some(field));
        }
        let (is_spark, instant) = (self.dialect == Dialect::Spark, self.scope(&DFSchema::empty()).instant());
        let kind = match written {
            Timestamp(None, TimezoneInfo::None) if is_spark => instant,
            Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => instant,
            Timestamp(None, _) | TimestampNtz(None) => WALL_CLOCK,
            Time(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => DataType::Time64(TimeUnit::Microsecond),
            Decimal(ExactNumberInfo::None) | Numeric(ExactNumberInfo::None) | Dec(ExactNumberInfo::None)
                if is_spark =>
            {
                DataType::Decimal128(10, 0)
            }
            Uuid => DataType::FixedSizeBinary(16),
            Binary(None) => DataType::Binary,
            Custom(name, modifiers) if modifiers.is_empty() => match &*name.to_string().to_lowercase() {
                "long" => DataType::Int64,
                "short" => DataType::Int16,
                "byte" => DataType::Int8,
                "timestamp_ltz" => instant,
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", kind, true))))
    }
}
