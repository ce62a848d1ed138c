//! PostgreSQL's functions, as expressions of SQLite's.

use arrow::datatypes::DataType::{self, Boolean, Int64};
use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident,
    WindowType,
};
use icefold_base::{Result, bail};

use super::{Sql, Translator, folded, in_catalog, null_or_refusal, refusal};

const SCHEMA: &str = "(SELECT _schema FROM _session)";
/// Those that are written without parentheses.
const BARE: [&str; 5] = ["current_catalog", "current_role", "current_schema", "current_user", "session_user"];

/// Names, separated by spaces, with their translation and type. `$1` and `$2` are arguments, and `$*` is all of them.
type Known = (&'static str, &'static str, Option<DataType>);

/// A query that calls one of these and reads no table is about the server.
const OF_THE_SERVER: &[Known] = &[
    ("version", "(SELECT 'PostgreSQL ' || _version FROM _session)", None),
    ("current_database current_catalog", "(SELECT _database FROM _session)", None),
    ("current_schema", SCHEMA, None),
    ("current_user session_user current_role pg_get_userbyid", "'icefold'", None),
    ("current_setting", "(SELECT _value FROM _settings WHERE _name = lower($1))", None),
    ("pg_backend_pid", "(0 + 0)", Some(Int64)),
    ("pg_is_in_recovery", "(1 = 0)", Some(Boolean)),
    ("pg_encoding_to_char", "'UTF8'", None),
    ("pg_tablespace_location", "''", None),
    ("pg_table_is_visible", "(SELECT _is_visible FROM _classes WHERE _oid = $1)", Some(Boolean)),
    (
        "pg_type_is_visible pg_function_is_visible pg_has_role has_table_privilege has_schema_privilege \
         has_column_privilege has_any_column_privilege has_database_privilege",
        "(1 = 1)",
        Some(Boolean),
    ),
    // These would take every table's manifests, and so are unknown.
    ("pg_table_size pg_relation_size pg_total_relation_size pg_database_size", "NULL", Some(Int64)),
    ("shobj_description pg_get_partkeydef pg_get_viewdef", "NULL", None),
    ("obj_description", "(SELECT _text FROM _comments WHERE _oid = $1 AND _column = 0)", None),
    ("col_description", "(SELECT _text FROM _comments WHERE _oid = $1 AND _column = $2)", None),
    (
        "format_type",
        "(SELECT _sql || CASE WHEN _oid = 1700 AND $2 >= 4 THEN '(' || (($2 - 4) >> 16) || ',' || (($2 - 4) & 65535) \
         || ')' ELSE '' END FROM _types WHERE _oid = $1)",
        None,
    ),
    (
        "to_regclass",
        "coalesce((SELECT _oid FROM _own_classes WHERE replace($1, 'pg_catalog.', '') = _name), \
         (SELECT _oid FROM _classes WHERE replace($1, '\"', '') IN \
         (_namespace || '.' || _name, CASE WHEN _is_visible THEN _name END)), \
         (SELECT _oid FROM _classes WHERE lower(replace($1, '\"', '')) IN \
         (lower(_namespace || '.' || _name), CASE WHEN _is_visible THEN lower(_name) END)))",
        Some(Int64),
    ),
    ("to_regtype", "(SELECT _oid FROM _types WHERE replace($1, 'pg_catalog.', '') IN (_name, _sql))", Some(Int64)),
    ("to_regnamespace", "(SELECT _oid FROM _namespaces WHERE _name = replace($1, '\"', ''))", Some(Int64)),
    (
        "quote_ident",
        "(CASE WHEN $1 REGEXP '^[a-z_][a-z0-9_]*$' THEN $1 ELSE '\"' || replace($1, '\"', '\"\"') || '\"' END)",
        None,
    ),
];

const OTHERS: &[Known] = &[
    ("coalesce", "coalesce($*, NULL)", None),
    ("nullif", "nullif($*)", None),
    ("lower", "lower($*)", None),
    ("upper", "upper($*)", None),
    ("replace", "replace($*)", None),
    ("concat", "concat($*)", None),
    ("concat_ws", "concat_ws($*)", None),
    ("substr substring", "substr($*)", None),
    ("length char_length", "length($*)", Some(Int64)),
    ("count", "count($*)", Some(Int64)),
    ("sum", "sum($*)", None),
    ("min bool_and", "min($*)", None),
    ("max bool_or", "max($*)", None),
    ("string_agg", "group_concat($*)", None),
    ("row_number", "row_number()", Some(Int64)),
];

/// How the names of those functions begin that may give a value for a null.
const TAKE_NULLS: &str =
    "format greatest least quote_nullable num_ json_build jsonb_build array_append array_prepend array_cat";

/// What a cast to one of the `reg` types makes of an id.
const NAMES: &[(&str, &str)] = &[
    (
        "regclass",
        "(SELECT CASE WHEN _is_visible THEN '' ELSE _quoted_namespace || '.' END || _quoted FROM _classes WHERE _oid = $1)",
    ),
    ("regtype", "(SELECT _sql FROM _types WHERE _oid = $1)"),
    ("regnamespace", "(SELECT _name FROM _namespaces WHERE _oid = $1)"),
];

fn find(among: &'static [Known], name: &str) -> Option<&'static Known> {
    among.iter().find(|known| known.0.split_whitespace().any(|own| own == name))
}

pub(super) fn is_of_the_server(name: &str) -> bool {
    find(OF_THE_SERVER, name).is_some()
}

pub(super) fn is_bare(word: &Ident) -> bool {
    word.quote_style.is_none() && BARE.contains(&folded(word).as_str())
}

/// In one pass, since an argument may itself have a dollar sign.
fn filled(template: &str, arguments: &[String]) -> String {
    let mut parts = template.split('$');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |sql, part| match part.split_at_checked(1) {
        Some(("*", rest)) => sql + &arguments.join(", ") + rest,
        Some((digit, rest)) if let Ok(number) = digit.parse::<usize>() => {
            sql + arguments.get(number - 1).map_or("NULL", String::as_str) + rest
        }
        _ => sql + "$" + part,
    })
}

impl Translator {
    pub(super) fn arguments(&mut self, arguments: &[FunctionArg]) -> Result<Vec<Sql>> {
        let each = arguments.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.expression(expr),
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => Ok(Sql("1".into(), None)),
            _ => bail!(Unsupported, "a named argument is not supported in a query of pg_catalog"),
        });
        each.collect()
    }

    /// The name that a cast to `kind` gives the id `operand`.
    pub(super) fn name_of_id(&mut self, kind: &str, operand: String) -> Sql {
        let template = NAMES.iter().find(|own| own.0 == kind).map_or("NULL", |own| own.1);
        Sql(self.fill(template, &[operand]), None)
    }

    fn fill(&mut self, template: &str, arguments: &[String]) -> String {
        template.split(' ').for_each(|word| self.note_use(word));
        filled(template, arguments)
    }

    pub(super) fn apply(&mut self, name: &str, arguments: Vec<Sql>) -> Sql {
        let (texts, kinds): (Vec<_>, Vec<_>) = arguments.into_iter().map(|Sql(sql, kind)| (sql, kind)).unzip();
        let what = format!("the function {name}");
        match find(OF_THE_SERVER, name).or_else(|| find(OTHERS, name)) {
            Some((_, template, kind)) => {
                let kind = match name {
                    "coalesce" | "nullif" | "min" | "max" | "sum" => kinds.into_iter().flatten().next(),
                    "bool_and" | "bool_or" => Some(Boolean),
                    _ => kind.clone(),
                };
                Sql(self.fill(template, &texts), kind)
            }
            None if name.ends_with("_agg") && !texts.is_empty() => {
                Sql(format!("(CASE WHEN count({}) > 0 THEN {} END)", texts[0], refusal(&what)), None)
            }
            None if TAKE_NULLS.split_whitespace().any(|start| name.starts_with(start)) => Sql(refusal(&what), None),
            None => Sql(null_or_refusal(&what, &texts), None),
        }
    }

    pub(super) fn call(&mut self, call: &Function) -> Result<Sql> {
        let name = in_catalog(&call.name).unwrap_or_else(|| call.name.to_string());
        let mut arguments = match &call.args {
            FunctionArguments::None => Vec::new(),
            FunctionArguments::Subquery(query) => {
                let sql =
                    format!("(CASE WHEN EXISTS {} THEN {} END)", self.subquery(query)?, refusal("ARRAY of a query"));
                return Ok(Sql(sql, None));
            }
            // JDBC ranks types of the same name by the search path. No two have one here.
            FunctionArguments::List(list)
                if name == "array_upper"
                    && list.args.first().is_some_and(|own| own.to_string().starts_with("current_schemas")) =>
            {
                return Ok(Sql("NULL".into(), Some(Int64)));
            }
            FunctionArguments::List(list) => self.arguments(&list.args)?,
        };
        match (name.as_str(), &arguments[..]) {
            // Only tables and their columns have comments.
            ("obj_description", [_, of]) if of.0.starts_with('\'') && of.0 != "'pg_class'" => {
                return Ok(Sql("NULL".into(), None));
            }
            ("current_setting", [setting]) => {
                let unknown = refusal(&format!("the setting {}", setting.0.split('\'').nth(1).unwrap_or_default()));
                return Ok(Sql(format!("coalesce({}, {unknown})", self.apply(&name, arguments).0), None));
            }
            _ => {}
        }
        if let (FunctionArguments::List(list), Some(_)) = (&call.args, find(OTHERS, &name)) {
            if let (Some(DuplicateTreatment::Distinct), Some(first)) = (list.duplicate_treatment, arguments.first_mut())
            {
                first.0.insert_str(0, "DISTINCT ");
            }
            if let ([FunctionArgumentClause::OrderBy(keys)], Some(last)) = (&list.clauses[..], arguments.last_mut()) {
                last.0 += &self.order_by(keys)?;
            }
        }
        let Sql(mut sql, kind) = self.apply(&name, arguments);
        if let Some(condition) = &call.filter {
            sql += &format!(" FILTER (WHERE {})", self.plain(condition)?);
        }
        match &call.over {
            Some(WindowType::WindowSpec(window)) if window.window_frame.is_none() => {
                let by = if window.partition_by.is_empty() { "" } else { "PARTITION BY " };
                sql += &format!(" OVER ({by}{}{})", self.list(&window.partition_by)?, self.order_by(&window.order_by)?);
            }
            Some(_) => bail!(Unsupported, "this window is not supported in a query of pg_catalog"),
            None => {}
        }
        Ok(Sql(sql, kind))
    }

    /// The elements of `current_schemas(...)`, if that is what `expr` is.
    pub(super) fn search_path(expr: &Expr) -> Option<Vec<String>> {
        match expr {
            Expr::Nested(inner) => Self::search_path(inner),
            Expr::Function(call) if in_catalog(&call.name)? == "current_schemas" => {
                let has_implicit = call.args.to_string().eq_ignore_ascii_case("(true)");
                Some(has_implicit.then(|| "'pg_catalog'".into()).into_iter().chain([SCHEMA.into()]).collect())
            }
            _ => None,
        }
    }
}
