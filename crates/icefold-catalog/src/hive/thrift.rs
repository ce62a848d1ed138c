//! Thrift's binary protocol, as values without a schema.
//!
//! An entry is altered by sending it back whole. Generated types would drop the fields that a newer server has added.

use std::collections::BTreeMap;
use std::io::{Error, ErrorKind, Result};

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt};

const VERSION: u32 = 0x8001_0000;
const CALL: u32 = 1;
const EXCEPTION: u32 = 3;
const MAX_DEPTH: usize = 64;

const STOP: u8 = 0;
const BOOL: u8 = 2;
const BYTE: u8 = 3;
const DOUBLE: u8 = 4;
const I16: u8 = 6;
const I32: u8 = 8;
const I64: u8 = 10;
const STRING: u8 = 11;
const STRUCT: u8 = 12;
const MAP: u8 = 13;
const SET: u8 = 14;
const LIST: u8 = 15;

/// Each but a struct comes with the codes of its types.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Value {
    /// A double is kept as its bits.
    Number(u8, i64),
    Bytes(Vec<u8>),
    Struct(Struct),
    List([u8; 2], Vec<Value>),
    Map([u8; 2], Vec<(Value, Value)>),
}

/// Fields by their numbers.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Struct(pub(super) BTreeMap<i16, Value>);

macro_rules! value_from {
    ($($source:ty => $convert:expr,)*) => {
        $(impl From<$source> for Value {
            fn from(value: $source) -> Self {
                $convert(value)
            }
        })*
    };
}

value_from! {
    bool => |own: bool| Value::Number(BOOL, own.into()),
    i16 => |own: i16| Value::Number(I16, own.into()),
    i32 => |own: i32| Value::Number(I32, own.into()),
    i64 => |own| Value::Number(I64, own),
    &str => |own: &str| Value::Bytes(own.into()),
    Struct => Value::Struct,
    Vec<i32> => |own: Vec<i32>| Value::List([LIST, I32], own.into_iter().map(Value::from).collect()),
    Vec<Struct> => |own: Vec<Struct>| Value::List([LIST, STRUCT], own.into_iter().map(Value::from).collect()),
    &[String] => |own: &[String]| Value::List([LIST, STRING], own.iter().map(|text| text.as_str().into()).collect()),
    BTreeMap<String, String> => |own: BTreeMap<String, String>| {
        Value::Map([STRING; 2], own.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into())).collect())
    },
}

impl Struct {
    pub(super) fn with(mut self, field: i16, value: impl Into<Value>) -> Self {
        self.0.insert(field, value.into());
        self
    }

    pub(super) fn number(&self, field: i16) -> Option<i64> {
        if let Some(Value::Number(_, number)) = self.0.get(&field) { Some(*number) } else { None }
    }

    /// This and the others give what is empty for a field that is not set.
    pub(super) fn text(&self, field: i16) -> String {
        self.0.get(&field).map(Value::text).unwrap_or_default()
    }

    pub(super) fn part(&self, field: i16) -> Self {
        self.0.get(&field).map(Value::fields).unwrap_or_default()
    }

    fn items(&self, field: i16) -> &[Value] {
        if let Some(Value::List(_, items)) = self.0.get(&field) { items } else { &[] }
    }

    pub(super) fn texts(&self, field: i16) -> Vec<String> {
        self.items(field).iter().map(Value::text).collect()
    }

    pub(super) fn parts(&self, field: i16) -> Vec<Self> {
        self.items(field).iter().map(Value::fields).collect()
    }

    pub(super) fn map(&self, field: i16) -> BTreeMap<String, String> {
        let Some(Value::Map(_, pairs)) = self.0.get(&field) else { return BTreeMap::new() };
        pairs.iter().map(|(key, value)| (key.text(), value.text())).collect()
    }
}

impl Value {
    fn text(&self) -> String {
        if let Self::Bytes(bytes) = self { String::from_utf8_lossy(bytes).into() } else { String::new() }
    }

    fn fields(&self) -> Struct {
        if let Self::Struct(own) = self { own.clone() } else { Struct::default() }
    }

    fn code(&self) -> u8 {
        match self {
            Self::Number(code, _) | Self::List([code, _], _) => *code,
            Self::Bytes(_) => STRING,
            Self::Struct(_) => STRUCT,
            Self::Map(..) => MAP,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        let length = |length: usize| (length as u32).to_be_bytes();
        match self {
            Self::Number(code, number) => out.extend(&number.to_be_bytes()[8 - width(*code)..]),
            Self::Bytes(bytes) => out.extend(length(bytes.len()).iter().chain(bytes)),
            Self::Struct(Struct(fields)) => {
                for (field, value) in fields {
                    out.push(value.code());
                    out.extend(field.to_be_bytes());
                    value.write(out);
                }
                out.push(STOP);
            }
            Self::List([_, code], items) => {
                out.push(*code);
                out.extend(length(items.len()));
                items.iter().for_each(|item| item.write(out));
            }
            Self::Map(codes, pairs) => {
                out.extend(codes.iter().chain(&length(pairs.len())));
                pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|own| own.write(out));
            }
        }
    }
}

fn width(code: u8) -> usize {
    match code {
        BOOL | BYTE => 1,
        I16 => 2,
        I32 => 4,
        _ => 8,
    }
}

/// The message that calls `method`.
pub(super) fn call(method: &str, arguments: &Struct) -> Vec<u8> {
    let mut out = Vec::from((VERSION | CALL).to_be_bytes());
    [method.into(), 0i32.into(), Value::Struct(arguments.clone())].iter().for_each(|own| own.write(&mut out));
    out
}

/// What a call gave, or else the message with which the server turned it down as a whole.
pub(super) async fn read_reply(input: &mut (impl AsyncRead + Unpin + Send)) -> Result<Result<Struct>> {
    let head = input.read_u32().await?;
    if head & 0xFFFF_0000 != VERSION {
        return Err(not_thrift());
    }
    read(input, STRING, 0).await?;
    input.read_i32().await?;
    let body = read(input, STRUCT, 0).await?.fields();
    Ok(if head & 0xFF == EXCEPTION { Err(Error::other(body.text(1))) } else { Ok(body) })
}

fn not_thrift() -> Error {
    Error::new(ErrorKind::InvalidData, "its answer is not that of a Metastore")
}

/// Nothing is allocated by a length alone, which may be damaged.
fn read<R: AsyncRead + Unpin + Send>(input: &mut R, code: u8, depth: usize) -> BoxFuture<'_, Result<Value>> {
    Box::pin(async move {
        Ok(match code {
            _ if depth > MAX_DEPTH => return Err(not_thrift()),
            BOOL | BYTE => Value::Number(code, input.read_i8().await?.into()),
            I16 => Value::Number(code, input.read_i16().await?.into()),
            I32 => Value::Number(code, input.read_i32().await?.into()),
            I64 | DOUBLE => Value::Number(code, input.read_i64().await?),
            STRING => {
                let (length, mut bytes) = (input.read_u32().await?, Vec::new());
                if (&mut *input).take(length.into()).read_to_end(&mut bytes).await? < length as usize {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                Value::Bytes(bytes)
            }
            STRUCT => {
                let mut fields = BTreeMap::new();
                while let own @ 1.. = input.read_u8().await? {
                    fields.insert(input.read_i16().await?, read(input, own, depth + 1).await?);
                }
                Value::Struct(Struct(fields))
            }
            LIST | SET => {
                let (own, mut items) = (input.read_u8().await?, Vec::new());
                for _ in 0..input.read_u32().await? {
                    items.push(read(input, own, depth + 1).await?);
                }
                Value::List([code, own], items)
            }
            MAP => {
                let (codes, mut pairs) = ([input.read_u8().await?, input.read_u8().await?], Vec::new());
                for _ in 0..input.read_u32().await? {
                    pairs.push((read(input, codes[0], depth + 1).await?, read(input, codes[1], depth + 1).await?));
                }
                Value::Map(codes, pairs)
            }
            _ => return Err(not_thrift()),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_message_reads_back_and_one_that_is_cut_short_is_an_error() {
        let inner = Struct::default().with(1, -2i16).with(2, true).with(7, BTreeMap::from([("é".into(), "".into())]));
        let sent = Struct::default().with(0, vec![inner]).with(3, i64::MIN).with(300, vec![-1]);
        let bytes = call("method", &sent);
        assert_eq!(read_reply(&mut &bytes[..]).await.unwrap().unwrap(), sent);
        for end in 0..bytes.len() {
            assert!(read_reply(&mut &bytes[..end]).await.is_err(), "{end}");
        }
    }
}
