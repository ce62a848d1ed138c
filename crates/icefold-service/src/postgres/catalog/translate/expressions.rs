//! Operators, casts and constants. Each result is in parentheses where it could be split, so precedence never matters.

use arrow::datatypes::DataType::{Boolean, Float64, Int64};
use datafusion::sql::sqlparser::ast::*;
use icefold_base::{Result, bail};

use super::{Sql, Translator, folded, functions, null_or_refusal, quoted, refusal, text};

/// A translation may repeat an operand, so nested ones could grow without end.
const MAX_BYTES: usize = 4 << 20;

fn not(negated: bool) -> &'static str {
    if negated { "NOT " } else { "" }
}

fn condition(sql: String) -> Sql {
    Sql(format!("({sql})"), Some(Boolean))
}

fn string_in(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ValueWithSpan {
            value: Value::SingleQuotedString(own) | Value::EscapedStringLiteral(own), ..
        }) => Some(own),
        Expr::Nested(inner) => string_in(inner),
        Expr::Cast { expr, data_type: DataType::Text | DataType::Varchar(_), .. } => string_in(expr),
        _ => None,
    }
}

/// The start of an expression's text, for an error.
fn named(expr: &Expr) -> String {
    String::from_iter(expr.to_string().replace('\'', "").chars().take(80))
}

/// The number that SQLite has for a flag which is written as this string.
fn flag(literal: &str) -> Option<usize> {
    ["'f'", "'t'", "'false'", "'true'"].iter().position(|own| literal.eq_ignore_ascii_case(own)).map(|place| place % 2)
}

/// `literal`, as what `value` is compared with. A string such as `'t'` is a flag if that is one.
fn beside(value: &str, literal: &str) -> String {
    let either = |flag| format!("CASE typeof({value}) WHEN 'integer' THEN {flag} ELSE {literal} END");
    flag(literal).map_or_else(|| literal.into(), either)
}

/// The elements of an array that is written as a string, unless one is null, is nested or has an escape or a comma.
fn elements(array: &str) -> Option<String> {
    let inner = array.strip_prefix('{')?.strip_suffix('}').filter(|inner| !inner.contains(['\\', '{']))?;
    let element = |item: &str| match item.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => Some(text(quoted)),
        None => (!item.contains('"') && !item.eq_ignore_ascii_case("NULL")).then(|| text(item)),
    };
    let items: Option<Vec<_>> = inner.split(',').map(str::trim).filter(|item| !item.is_empty()).map(element).collect();
    Some(items?.join(", "))
}

impl Translator {
    pub(super) fn plain(&mut self, expr: &Expr) -> Result<String> {
        Ok(self.expression(expr)?.0)
    }

    pub(super) fn list<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<String> {
        self.joined(exprs, Self::plain)
    }

    pub(super) fn expression(&mut self, expr: &Expr) -> Result<Sql> {
        let sql = match expr {
            Expr::Identifier(word) if functions::is_bare(word) => self.apply(&folded(word), Vec::new()),
            Expr::Identifier(column) => self.column(None, column),
            Expr::CompoundIdentifier(parts) if let [.., table, column] = &parts[..] => self.column(Some(table), column),
            Expr::Value(literal) => constant(&literal.value),
            Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => self.expression(inner)?,
            Expr::Cast { expr, data_type, .. } => self.cast(expr, data_type)?,
            Expr::Function(call) => self.call(call)?,
            Expr::BinaryOp { left, op, right } => {
                let (left, right) = (self.expression(left)?, self.expression(right)?);
                binary(left, op, right)
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => condition(format!("NOT {}", self.plain(expr)?)),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                let Sql(sql, kind) = self.expression(expr)?;
                Sql(format!("(- {sql})"), kind)
            }
            Expr::Case { operand, conditions, else_result, .. } => self.case(operand, conditions, else_result)?,
            Expr::Subquery(query) => Sql(self.subquery(query)?, self.first_type.take()),
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } if string_in(from).is_none() => {
                Sql(
                    format!("substr({})", self.list([expr, from].into_iter().chain(substring_for).map(|own| &**own))?),
                    None,
                )
            }
            Expr::CompoundFieldAccess { root, access_chain } => self.part_of(root, access_chain)?,
            other => self.test(other)?.map_or_else(|| Sql(refusal(&named(other)), None), condition),
        };
        if sql.0.len() > MAX_BYTES {
            bail!(Unsupported, "the query of pg_catalog is too large");
        }
        Ok(sql)
    }

    fn column(&mut self, table: Option<&Ident>, column: &Ident) -> Sql {
        let (table, name) = (table.map(folded).filter(|_| !self.is_unqualified), folded(column));
        if name == "relnatts" {
            self.note_use("pg_attribute");
        }
        if self.without_rows.contains(table.as_ref().unwrap_or(&name)) {
            return Sql("NULL".into(), None);
        }
        let table = table.map_or(String::new(), |table| quoted(&table) + ".");
        Sql(table + &quoted(&name), self.types.get(&name).cloned())
    }

    /// `None` if `expr` is no condition that is known here.
    fn test(&mut self, expr: &Expr) -> Result<Option<String>> {
        Ok(Some(match expr {
            Expr::IsNull(inner) => format!("{} IS NULL", self.plain(inner)?),
            Expr::IsNotNull(inner) => format!("{} IS NOT NULL", self.plain(inner)?),
            Expr::IsTrue(inner) => format!("{} IS TRUE", self.plain(inner)?),
            Expr::IsNotTrue(inner) => format!("{} IS NOT TRUE", self.plain(inner)?),
            Expr::IsFalse(inner) => format!("{} IS FALSE", self.plain(inner)?),
            Expr::IsNotFalse(inner) => format!("{} IS NOT FALSE", self.plain(inner)?),
            Expr::IsDistinctFrom(a, b) => format!("{} IS NOT {}", self.plain(a)?, self.plain(b)?),
            Expr::IsNotDistinctFrom(a, b) => format!("{} IS {}", self.plain(a)?, self.plain(b)?),
            Expr::Exists { subquery, negated } => format!("{}EXISTS {}", not(*negated), self.subquery(subquery)?),
            Expr::InList { expr, list, negated } => {
                let value = self.plain(expr)?;
                let items = self.joined(list, |this, item| Ok(beside(&value, &this.plain(item)?)))?;
                format!("{value} {}IN ({items})", not(*negated))
            }
            Expr::InSubquery { expr, subquery, negated } => {
                format!("{} {}IN {}", self.plain(expr)?, not(*negated), self.subquery(subquery)?)
            }
            Expr::Between { expr, negated, low, high } => {
                format!("{} {}BETWEEN {} AND {}", self.plain(expr)?, not(*negated), self.plain(low)?, self.plain(high)?)
            }
            Expr::Like { negated, any: false, expr: own, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: own, pattern, escape_char } => {
                let fold = if matches!(expr, Expr::ILike { .. }) { "lower" } else { "" };
                let escape = escape_char.as_ref().map_or(text("\\"), |own| constant(&own.value).0);
                let (own, pattern) = (self.plain(own)?, self.plain(pattern)?);
                format!("{fold}({own}) {}LIKE {fold}({pattern}) ESCAPE {escape}", not(*negated))
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => self.among(left, false, right)?,
            Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => self.among(left, true, right)?,
            _ => return Ok(None),
        }))
    }

    /// `= ANY (...)`, or `<> ALL (...)` if it is `negated`.
    fn among(&mut self, value: &Expr, negated: bool, array: &Expr) -> Result<String> {
        let items = match array {
            Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => return self.among(value, negated, inner),
            Expr::Array(array) => format!("({})", self.list(&array.elem)?),
            Expr::Subquery(query) => self.subquery(query)?,
            _ if let Some(items) = string_in(array).and_then(elements) => format!("({items})"),
            _ if let Some(schemas) = Self::search_path(array) => format!("({})", schemas.join(", ")),
            other => return Ok(null_or_refusal("ANY of this array", &[self.plain(other)?])),
        };
        Ok(format!("{} {}IN {items}", self.plain(value)?, not(negated)))
    }

    /// An element of an array, or a field of a row.
    fn part_of(&mut self, root: &Expr, path: &[AccessExpr]) -> Result<Sql> {
        let whole = match (path, Self::search_path(root)) {
            ([AccessExpr::Subscript(Subscript::Index { index })], Some(schemas)) => {
                let place = index.to_string().parse::<usize>().ok().and_then(|number| number.checked_sub(1));
                return Ok(Sql(place.and_then(|place| schemas.get(place)).map_or("NULL".into(), String::clone), None));
            }
            // The parser takes `t.a[1]` for two steps from `t`.
            ([AccessExpr::Dot(Expr::Identifier(column)), ..], _) if let Expr::Identifier(table) = root => {
                self.column(Some(table), column).0
            }
            _ => self.plain(root)?,
        };
        Ok(Sql(null_or_refusal("a part of an array or a row", &[whole]), None))
    }

    fn case(&mut self, operand: &Option<Box<Expr>>, branches: &[CaseWhen], rest: &Option<Box<Expr>>) -> Result<Sql> {
        let (mut sql, mut kind) = (format!("(CASE {}", self.list(operand.as_deref())?), None);
        for (when, result) in
            branches.iter().map(|own| (Some(&own.condition), &own.result)).chain(rest.as_deref().map(|own| (None, own)))
        {
            let words =
                when.map_or(Ok("ELSE".into()), |when| self.plain(when).map(|when| format!("WHEN {when} THEN")))?;
            let Sql(result, own) = self.expression(result)?;
            (sql, kind) = (format!("{sql} {words} {result}"), kind.or(own));
        }
        Ok(Sql(sql + " END)", kind))
    }

    fn cast(&mut self, expr: &Expr, to: &DataType) -> Result<Sql> {
        let (Sql(sql, kind), to) = (self.expression(expr)?, to.to_string().to_lowercase().replace('"', ""));
        let to = to.trim_start_matches("pg_catalog.").split('(').next().unwrap_or_default();
        // A cast to one of the `reg` types gives the id of a name, and the name of an id.
        let is_name = string_in(expr).is_some_and(|own| own.parse::<u32>().is_err());
        Ok(match to {
            "text" | "varchar" | "character varying" | "char" | "character" | "bpchar" | "name" => match kind {
                Some(Boolean) => Sql(format!("(CASE {sql} WHEN 1 THEN 'true' WHEN 0 THEN 'false' END)"), None),
                _ => Sql(format!("CAST({sql} AS TEXT)"), None),
            },
            "oid" | "int" | "integer" | "int2" | "int4" | "int8" | "smallint" | "bigint" => {
                Sql(format!("CAST({sql} AS INTEGER)"), Some(Int64))
            }
            "bool" | "boolean" => condition(format!("lower({sql}) IN ('1', 't', 'true', 'on', 'y', 'yes')")),
            "regproc" => Sql(format!("replace({sql}, 'pg_catalog.', '')"), None),
            "regclass" | "regtype" | "regnamespace" if is_name => {
                let id = self.apply(&format!("to_{to}"), vec![Sql(sql, None)]).0;
                Sql(format!("coalesce({id}, {})", refusal(&format!("a {to} that does not exist"))), Some(Int64))
            }
            "regclass" | "regtype" | "regnamespace" if string_in(expr).is_some() => {
                Sql(format!("CAST({sql} AS INTEGER)"), Some(Int64))
            }
            "regclass" | "regtype" | "regnamespace" => self.name_of_id(to, sql),
            _ => Sql(null_or_refusal(&format!("a cast to {to}"), &[sql]), None),
        })
    }
}

fn constant(value: &Value) -> Sql {
    match value {
        Value::Number(digits, _) if let Ok(whole) = digits.parse::<i64>() => Sql(whole.to_string(), Some(Int64)),
        Value::Number(digits, _) if let Ok(real) = digits.parse::<f64>() => Sql(format!("{real:e}"), Some(Float64)),
        Value::SingleQuotedString(own) | Value::EscapedStringLiteral(own) => Sql(text(own), None),
        // In ORDER BY, a bare 1 would be a column's number.
        Value::Boolean(is_true) => condition(format!("1 = {}", u8::from(*is_true))),
        Value::Null => Sql("NULL".into(), None),
        _ => Sql(refusal("a constant of this query"), None),
    }
}

fn binary(Sql(left, left_kind): Sql, op: &BinaryOperator, Sql(right, right_kind): Sql) -> Sql {
    let op = match op {
        BinaryOperator::PGCustomBinaryOperator(parts) => parts.last().cloned().unwrap_or_default(),
        other => other.to_string(),
    };
    match op.as_str() {
        "=" | "<>" if flag(&left).is_some() && flag(&right).is_none() => {
            condition(format!("{right} {op} {}", beside(&right, &left)))
        }
        "=" | "<>" if flag(&right).is_some() => condition(format!("{left} {op} {}", beside(&left, &right))),
        "=" | "<>" | "<" | "<=" | ">" | ">=" | "AND" | "OR" => condition(format!("{left} {op} {right}")),
        "+" | "-" | "*" | "/" | "%" | "&" | "|" | "<<" | ">>" => {
            let kind = if right_kind == Some(Float64) { right_kind } else { left_kind };
            Sql(format!("({left} {op} {right})"), kind.filter(|own| *own == Float64))
        }
        "||" => Sql(format!("({left} || {right})"), None),
        "~" | "~*" | "!~" | "!~*" => {
            let flags = if op.ends_with('*') { "'(?i)' || " } else { "" };
            let test = format!("{left} {}REGEXP ({flags}{right})", not(op.starts_with('!')));
            condition(format!("CASE WHEN {left} IS NOT NULL THEN {test} END"))
        }
        _ => Sql(null_or_refusal(&format!("the operator {op}"), &[left, right]), None),
    }
}
