use rand::prelude::*;

fn parse(sql: &str) -> std::result::Result<Statement, crate::ParseError> {
    crate::parse(sql, crate::Dialect::DataFusion)
}

use super::*;
use crate::ast::{Optimize, Strategy, TypeName};
use crate::{quote_name, quote_text};

fn optimize(sql: &str) -> Optimize {
    match parse(sql) {
        Ok(Statement::Optimize(optimize)) => *optimize,
        other => panic!("{sql} gave {other:?}"),
    }
}

#[test]
fn options_may_be_wrapped_in_double_quotes() {
    let parsed =
        optimize(r#"OPTIMIZE TABLE t WHERE c1 = "1" ZORDER BY c2, c3 OPTIONS("'target-file-size' = '500000000'");"#);
    assert_eq!(parsed.strategy, Some(Strategy::ZOrder(vec![Name(vec!["c2".into()]), Name(vec!["c3".into()])])));
    assert_eq!(parsed.options, [("target-file-size".into(), "500000000".into())]);
    assert_eq!(optimize("optimize t options (target-file-size = 500000000)").options, parsed.options);
}

#[test]
fn printing_and_parsing_again_gives_the_same_statement() {
    let mut rng = StdRng::seed_from_u64(8);
    for _ in 0..500 {
        let mut text = || {
            let pieces = ["a", "B", "'", "''", "\"", "`", "``", "\\", ".", " ", "table", "é", "1", "--", ";"];
            (0..rng.random_range(1..4)).map(|_| *pieces.choose(&mut rng).unwrap()).collect::<String>()
        };
        let (a, b, literal) = (quote_name(&text()), quote_name(&text()), quote_text(&text()));
        let (table, quoted) = (quote_name(&text()), text().replace('"', "\"\""));
        let filters =
            [String::new(), format!("WHERE s.{a} = {literal} OR NOT (x > \"{quoted}\" AND year(y) IN (1, -2))")];
        let strategies = [
            String::new(),
            "REWRITE DATA USING BIN_PACK".into(),
            format!("SORT BY ({a} DESC, {b}.{a} NULLS LAST)"),
            format!("ZORDER BY {a},{b}"),
            format!("HILBERT BY ({a})"),
        ];
        let options = [String::new(), format!("OPTIONS ({literal} = {literal}, k = 128MB)")];
        let clauses = [&["".into(), "FULL".into()][..], &filters, &strategies, &options]
            .map(|all| all.choose(&mut rng).unwrap().clone());
        let parsed = optimize(&format!("OPTIMIZE db.{table} {}", clauses.join(" ")));
        assert_eq!(optimize(&parsed.to_string()), parsed);
    }
}

#[test]
fn errors_point_at_line_and_column() {
    let error = |sql: &str| parse(sql).unwrap_err().to_string();
    assert_eq!(error("OPTIMIZE t\n  ZORDER a"), "expected BY, found a (line 2, column 10)");
    assert_eq!(error("OPTIMIZE t ZORDER BY"), "expected a column, found the end of the statement (line 1, column 21)");
    assert_eq!(error("OPTIMIZE t OPTIONS ('a' = 'b"), "unterminated string literal (line 1, column 27)");
    assert!(error("OPTIMIZE t ZORDR BY a").starts_with("expected WHERE, BINPACK, SORT BY, ZORDER BY"));
}

#[test]
fn a_statement_past_the_limits_is_refused() {
    assert!(parse(&format!("SELECT {}1", "(".repeat(100_000))).unwrap_err().message.contains("100 levels"));
    assert!(parse(&format!("SELECT {}1", "1 + ".repeat(100_000))).unwrap_err().message.contains("2000 operators"));
    assert!(
        parse(&format!("CREATE TABLE t (a {}INT)", "ARRAY<".repeat(99))).unwrap_err().message.contains("32 levels")
    );
    assert_eq!(parse(&format!("SELECT 1 IN ({}0)", "-1, ".repeat(100_000))), Ok(Statement::Other));
}

#[test]
fn nested_types_may_close_together() {
    let Ok(Statement::CreateTable(table)) =
        parse("CREATE TABLE t (a MAP<STRING, ARRAY<STRUCT<x: INT>>> NOT NULL, b INT)")
    else {
        panic!()
    };
    assert!(matches!(&table.columns[0].kind, TypeName::Map(_, values) if matches!(**values, TypeName::Array(_))));
    assert_eq!(table.columns.iter().map(|column| column.required).collect::<Vec<_>>(), [true, false]);
}
