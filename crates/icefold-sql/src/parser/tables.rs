//! `CREATE TABLE`, as Spark spells it.

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::Token;

use super::{IcefoldParser, MAX_NESTING, Result};
use crate::ast::{ClusterBy, ColumnDefinition, CreateTable, PartitionTerm, TypeName};

/// Where the parser is within a type.
#[derive(Default)]
struct Nesting {
    depth: usize,
    /// Set when `>>`, which is one token, has closed an inner type and is yet to close the outer.
    is_closed: bool,
}

impl IcefoldParser {
    /// A column that is called `auto` needs parentheses if it is the only key.
    pub(super) fn cluster_by(&mut self) -> Result<ClusterBy> {
        let is_a_name = matches!(self.inner.peek_nth_token_ref(1).token, Token::Comma | Token::Period);
        Ok(if !is_a_name && self.take("AUTO") { ClusterBy::Auto } else { ClusterBy::Keys(self.columns()?) })
    }

    pub(super) fn create_table(&mut self, or_replace: bool, must_exist: bool) -> Result<Box<CreateTable>> {
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.name("a table")?);
        if or_replace && if_not_exists {
            return Err(ParserError::ParserError("write REPLACE or IF NOT EXISTS, not both".into()));
        }
        let (columns, using, partitioned_by, cluster_by, location, properties, query) = Default::default();
        let mut table = CreateTable {
            name,
            or_replace,
            must_exist,
            if_not_exists,
            columns,
            using,
            partitioned_by,
            cluster_by,
            location,
            properties,
            query,
        };
        if self.inner.peek_token_ref().token == Token::LParen {
            table.columns = self.in_parentheses(|parser| parser.column_definition(&mut Nesting::default()))?;
        }
        while !self.is_at_end() && table.query.is_none() {
            if table.using.is_none() && self.take("USING") {
                table.using = Some(self.word("iceberg")?);
            } else if table.partitioned_by.is_empty() && self.take("PARTITIONED BY") {
                table.partitioned_by = self.in_parentheses(Self::partition_term)?;
            } else if table.cluster_by.is_none() && self.take("CLUSTER BY") {
                table.cluster_by = Some(self.cluster_by()?);
            } else if table.location.is_none() && self.take("LOCATION") {
                table.location = Some(self.inner.parse_literal_string()?);
            } else if self.take("COMMENT") {
                table.properties.push(("comment".into(), self.inner.parse_literal_string()?));
            } else if self.take("TBLPROPERTIES") {
                table.properties.extend(self.pairs()?);
            } else if self.take("AS") {
                table.query = Some(self.inner.parse_query()?);
            } else {
                return self.expected("USING, PARTITIONED BY, CLUSTER BY, LOCATION, COMMENT, TBLPROPERTIES or AS");
            }
        }
        if table.columns.is_empty() && table.query.is_none() {
            return self.expected("a list of columns, or AS and a query");
        }
        Ok(Box::new(table))
    }

    /// The rest of a definition, after the column's name.
    pub(super) fn column_called(&mut self, name: String) -> Result<ColumnDefinition> {
        self.definition_of(name, &mut Nesting::default())
    }

    pub(super) fn column_definitions(&mut self) -> Result<Vec<ColumnDefinition>> {
        let mut columns = vec![self.column_definition(&mut Nesting::default())?];
        while self.inner.consume_token(&Token::Comma) {
            columns.push(self.column_definition(&mut Nesting::default())?);
        }
        Ok(columns)
    }

    pub(super) fn whole_type(&mut self) -> Result<TypeName> {
        self.type_name(&mut Nesting::default())
    }

    fn column_definition(&mut self, nesting: &mut Nesting) -> Result<ColumnDefinition> {
        let name = self.word("a column")?;
        self.definition_of(name, nesting)
    }

    fn definition_of(&mut self, name: String, nesting: &mut Nesting) -> Result<ColumnDefinition> {
        let _ = self.inner.consume_token(&Token::Colon);
        let kind = self.type_name(nesting)?;
        if nesting.is_closed {
            return Ok(ColumnDefinition { name, kind, required: false, comment: None });
        }
        let required = !self.take("NULL") && self.take("NOT NULL");
        let comment = self.take("COMMENT").then(|| self.inner.parse_literal_string()).transpose()?;
        Ok(ColumnDefinition { name, kind, required, comment })
    }

    fn type_name(&mut self, nesting: &mut Nesting) -> Result<TypeName> {
        let mut name = self.word("a type")?.to_uppercase();
        let mut kind = if ["STRUCT", "ARRAY", "MAP"].contains(&name.as_str()) {
            self.nested_type(&name, nesting)?
        } else {
            let has_numbers = self.inner.peek_token_ref().token == Token::LParen;
            let numbers =
                if has_numbers { self.in_parentheses(|parser| parser.inner.parse_literal_uint())? } else { Vec::new() };
            for words in ["PRECISION", "WITH TIME ZONE", "WITH LOCAL TIME ZONE", "WITHOUT TIME ZONE"] {
                if self.take(words) {
                    name = format!("{name} {words}");
                }
            }
            TypeName::Primitive(name, numbers)
        };
        for _ in nesting.depth..MAX_NESTING {
            if !nesting.is_closed && self.inner.consume_tokens(&[Token::LBracket, Token::RBracket]) {
                kind = TypeName::Array(kind.into());
            }
        }
        Ok(kind)
    }

    fn nested_type(&mut self, name: &str, nesting: &mut Nesting) -> Result<TypeName> {
        // Table metadata is JSON with up to three levels for each of these, and parsers of it stop at 128.
        const MAX_DEPTH: usize = 32;
        if nesting.depth == MAX_DEPTH {
            let place = self.inner.peek_token_ref().span.start;
            return Err(ParserError::ParserError(format!("a type may nest at most {MAX_DEPTH} levels deep{place}")));
        }
        self.inner.expect_token(&Token::Lt)?;
        nesting.depth += 1;
        let kind = match name {
            "ARRAY" => TypeName::Array(self.type_name(nesting)?.into()),
            "MAP" => {
                let key = self.type_name(nesting)?;
                if nesting.is_closed || !self.inner.consume_token(&Token::Comma) {
                    return self.expected("a comma and the type of the map's values");
                }
                TypeName::Map(key.into(), self.type_name(nesting)?.into())
            }
            _ => {
                let mut fields = vec![self.column_definition(nesting)?];
                while !nesting.is_closed && self.inner.consume_token(&Token::Comma) {
                    fields.push(self.column_definition(nesting)?);
                }
                TypeName::Struct(fields)
            }
        };
        nesting.depth -= 1;
        if !std::mem::take(&mut nesting.is_closed) && !self.inner.consume_token(&Token::Gt) {
            nesting.is_closed = nesting.depth > 0 && self.inner.consume_token(&Token::ShiftRight);
            if !nesting.is_closed {
                return self.expected(">");
            }
        }
        Ok(kind)
    }

    pub(super) fn partition_term(&mut self) -> Result<PartitionTerm> {
        if self.inner.peek_nth_token_ref(1).token != Token::LParen {
            return Ok(PartitionTerm { transform: None, argument: None, column: self.name("a column")? });
        }
        let transform = Some(self.word("a transform")?.to_lowercase());
        self.inner.expect_token(&Token::LParen)?;
        // Spark takes the number before the column or after it.
        let mut argument = None;
        if matches!(self.inner.peek_token_ref().token, Token::Number(..)) {
            argument = Some(self.inner.parse_literal_uint()?);
            self.inner.expect_token(&Token::Comma)?;
        }
        let column = self.name("a column")?;
        if argument.is_none() && self.inner.consume_token(&Token::Comma) {
            argument = Some(self.inner.parse_literal_uint()?);
        }
        self.inner.expect_token(&Token::RParen)?;
        Ok(PartitionTerm { transform, argument, column })
    }
}
