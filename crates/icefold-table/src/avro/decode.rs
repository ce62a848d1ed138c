//! Reads Avro's binary encoding. Every method gives `None` for bytes that do not fit the schema.

use super::{Field, Schema};

pub struct Decoder<'a> {
    rest: &'a [u8],
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    #[inline]
    pub fn long(&mut self) -> Option<i64> {
        let mut zigzag = 0u64;
        for (at, &byte) in self.rest.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7F) << (7 * at);
            if byte < 0x80 {
                self.rest = &self.rest[at + 1..];
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    #[inline]
    pub fn fixed(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    #[inline]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.long()?.try_into().ok()?;
        self.fixed(length)
    }

    /// The schema of the value that comes next: for a union, the branch that was written.
    #[inline]
    pub fn branch<'s>(&mut self, schema: &'s Schema) -> Option<&'s Schema> {
        match schema {
            Schema::Union(branches) => branches.get(usize::try_from(self.long()?).ok()?),
            other => Some(other),
        }
    }

    /// A number or boolean that may be null.
    #[inline]
    pub fn number(&mut self, schema: &Schema) -> Option<Option<i64>> {
        match self.branch(schema)? {
            Schema::Null => Some(None),
            Schema::Long => self.long().map(Some),
            Schema::Boolean => Some(Some(self.fixed(1)?[0].into())),
            _ => None,
        }
    }

    /// Bytes that may be null.
    #[inline]
    pub fn binary(&mut self, schema: &Schema) -> Option<Option<&'a [u8]>> {
        match self.branch(schema)? {
            Schema::Null => Some(None),
            Schema::Bytes => self.bytes().map(Some),
            Schema::Fixed(length) => self.fixed(*length).map(Some),
            _ => None,
        }
    }

    /// A string that may be null.
    pub fn text(&mut self, schema: &Schema) -> Option<Option<&'a str>> {
        self.binary(schema)?.map(std::str::from_utf8).transpose().ok()
    }

    /// The fields of the record that comes next. A null has none.
    #[inline]
    pub fn fields<'s>(&mut self, schema: &'s Schema) -> Option<&'s [Field]> {
        match self.branch(schema)? {
            Schema::Null => Some(&[]),
            Schema::Record(fields) => Some(fields),
            _ => None,
        }
    }

    /// Calls `item` for each item of an array. A null has none.
    #[inline]
    pub fn items(&mut self, schema: &Schema, mut item: impl FnMut(&mut Self, &Schema) -> Option<()>) -> Option<()> {
        match self.branch(schema)? {
            Schema::Null => Some(()),
            Schema::Array(items) => self.blocks(|decoder| item(decoder, items)),
            _ => None,
        }
    }

    #[inline]
    pub fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Some(());
            }
            if count < 0 {
                self.long()?;
            }
            // Nothing that Iceberg repeats is empty, so this bounds the loop by the input.
            if count.unsigned_abs() > self.rest.len() as u64 {
                return None;
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    pub fn skip(&mut self, schema: &Schema) -> Option<()> {
        match self.branch(schema)? {
            Schema::Null => Some(()),
            Schema::Boolean => self.fixed(1).map(drop),
            Schema::Long => self.long().map(drop),
            Schema::Float => self.fixed(4).map(drop),
            Schema::Double => self.fixed(8).map(drop),
            Schema::Bytes => self.bytes().map(drop),
            Schema::Fixed(length) => self.fixed(*length).map(drop),
            Schema::Array(items) => self.blocks(|decoder| decoder.skip(items)),
            Schema::Map(values) => self.blocks(|decoder| decoder.bytes().and_then(|_| decoder.skip(values))),
            Schema::Record(fields) => fields.iter().try_for_each(|field| self.skip(&field.schema)),
            Schema::Union(_) => None,
        }
    }
}
