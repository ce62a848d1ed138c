//! A filter as people read it.

use arrow::util::display::array_value_to_string;
use iceberg::spec::PrimitiveType;
use icefold_sql::quote_text;
use icefold_table::schema::{ColumnPath, UTC, primitive_to_arrow};
use icefold_table::value::MICROS_PER_DAY;
use icefold_table::workload::{Conjunction, Constant, End, Filter, Term};
use icefold_table::{TableVersion, Value};

/// `filter` much as SQL has it, with `?` for a value drawn from the rows.
pub fn filter_text(filter: &Filter, table: &TableVersion) -> String {
    let all = |clauses: &Conjunction| {
        let clause = |(id, terms): &(i32, Vec<Term>)| {
            let each = terms_text(&ColumnPath::by_id(table.fields(), *id)?, terms);
            Some(if each.len() > 1 && clauses.len() > 1 {
                format!("({})", each.join(" OR "))
            } else {
                each.join(" OR ")
            })
        };
        let text = Vec::from_iter(clauses.iter().filter_map(clause)).join(" AND ");
        if text.is_empty() { "true".into() } else { text }
    };
    Vec::from_iter(filter.alternatives().iter().map(all)).join(" OR ")
}

fn terms_text(column: &ColumnPath, terms: &[Term]) -> Vec<String> {
    let text = |constant: &Constant| constant_text(constant, &column.kind);
    let side = |end: &End, sign: char| format!("{column} {sign}{} {}", if end.open { "" } else { "=" }, text(&end.at));
    let (mut parts, mut values) = (Vec::new(), Vec::new());
    for term in terms {
        parts.push(match term {
            Term::Equal(only) => {
                values.push(text(only));
                continue;
            }
            Term::Null => format!("{column} IS NULL"),
            Term::Stretch(thousandths) => {
                format!("{column} BETWEEN ? AND ? /* {}% of the rows */", f64::from(*thousandths) / 10.0)
            }
            Term::Range(None, None) => format!("{column} IS NOT NULL"),
            Term::Range(Some(low), None) => side(low, '>'),
            Term::Range(None, Some(high)) => side(high, '<'),
            Term::Range(Some(low), Some(high)) if low.open || high.open => {
                format!("{} AND {}", side(low, '>'), side(high, '<'))
            }
            Term::Range(Some(low), Some(high)) => format!("{column} BETWEEN {} AND {}", text(&low.at), text(&high.at)),
        });
    }
    parts.extend(match &values[..] {
        [] => None,
        [only] => Some(format!("{column} = {only}")),
        _ => Some(format!("{column} IN ({})", values.join(", "))),
    });
    parts
}

fn constant_text(constant: &Constant, kind: &PrimitiveType) -> String {
    use PrimitiveType::*;
    let now = if *kind == Date { "current_date" } else { "now()" };
    let value = match constant {
        Constant::Drawn => return "?".into(),
        Constant::Age(0) => return now.into(),
        Constant::Age(age) => {
            let (day, length) = (MICROS_PER_DAY as u64, age.unsigned_abs());
            let units = [(day, "DAY"), (day / 24, "HOUR")];
            let (unit, name) = units.into_iter().find(|own| length % own.0 == 0).unwrap_or((60_000_000, "MINUTE"));
            return format!("{now} {} INTERVAL '{}' {name}", if *age > 0 { '-' } else { '+' }, length / unit);
        }
        Constant::Value(value) => value,
    };
    let shown = || {
        let array = Value::to_array(&[Some(value.clone())], &primitive_to_arrow(kind, UTC)).ok()?;
        array_value_to_string(&array, 0).ok()
    };
    match (kind, value, shown()) {
        (Int | Long, Value::Int(number), _) => number.to_string(),
        (Boolean | Float | Double | Decimal { .. }, _, Some(text)) => text,
        (Uuid | Fixed(_) | Binary, _, Some(digits)) => format!("X'{digits}'"),
        (_, _, Some(text)) => quote_text(&text),
        (_, _, None) => "?".into(),
    }
}
