//! A type that is still being worked out from several files or lines.

use std::sync::Arc;

use iceberg::spec::{ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type};

/// A type as far as it has been seen, without field ids.
#[derive(Debug, Clone, Default, PartialEq)]
#[allow(missing_docs, reason = "these are Iceberg's kinds of type")]
pub enum Shape {
    /// Only nulls have been seen.
    #[default]
    Unknown,
    Primitive(PrimitiveType),
    Struct(Vec<(String, Shape)>),
    List(Box<Shape>),
    Map(Box<[Shape; 2]>),
}

/// The type that holds the values of two others, if there is one.
pub(crate) type Widen = fn(&PrimitiveType, &PrimitiveType) -> Option<PrimitiveType>;

/// A column's path, and two types that it has.
pub struct Clash(pub Vec<String>, pub String, pub String);

impl Shape {
    /// Widens this to hold `other` too. Names match whatever their case, and keep their first spelling.
    pub fn merge(&mut self, other: Self, widen: Widen) -> Result<(), Clash> {
        match (self, other) {
            (_, Self::Unknown) => {}
            (own @ Self::Unknown, other) => *own = other,
            (Self::Primitive(own), Self::Primitive(other)) if *own == other => {}
            (Self::Primitive(own), Self::Primitive(other)) => {
                let wider = widen(own, &other).or_else(|| widen(&other, own));
                *own = wider.ok_or_else(|| Clash(Vec::new(), own.to_string(), other.to_string()))?;
            }
            (Self::List(own), Self::List(other)) => own.merge(*other, widen)?,
            (Self::Map(own), Self::Map(other)) => {
                own.iter_mut().zip(*other).try_for_each(|(a, b)| a.merge(b, widen))?
            }
            (Self::Struct(own), Self::Struct(others)) => {
                for (place, (name, other)) in others.into_iter().enumerate() {
                    let in_place = Some(place).filter(|&place| own.get(place).is_some_and(|field| field.0 == name));
                    match in_place.or_else(|| own.iter().position(|field| same_name(&field.0, &name))) {
                        Some(known) => own[known].1.merge(other, widen).map_err(|mut clash| {
                            clash.0.insert(0, name);
                            clash
                        })?,
                        None => own.push((name, other)),
                    }
                }
            }
            (own, other) => return Err(Clash(Vec::new(), own.describe(), other.describe())),
        }
        Ok(())
    }

    fn describe(&self) -> String {
        match self {
            Self::Unknown => "null".into(),
            Self::Primitive(kind) => kind.to_string(),
            Self::Struct(_) => "struct".into(),
            Self::List(_) => "list".into(),
            Self::Map(_) => "map".into(),
        }
    }

    /// A struct's fields as optional columns, with ids counted on from `last_id`. What is unknown is a string.
    pub fn into_fields(self, last_id: &mut i32) -> Vec<NestedFieldRef> {
        let Self::Struct(fields) = self else { return Vec::new() };
        fields.into_iter().map(|(name, shape)| shape.into_field(&name, false, last_id)).collect()
    }

    fn into_field(self, name: &str, required: bool, last_id: &mut i32) -> NestedFieldRef {
        let kind: Type = match self {
            Self::Primitive(kind) => kind.into(),
            Self::Struct(ref fields) if !fields.is_empty() => StructType::new(self.into_fields(last_id)).into(),
            Self::Unknown | Self::Struct(_) => PrimitiveType::String.into(),
            Self::List(element) => ListType::new(element.into_field("element", false, last_id)).into(),
            Self::Map(parts) => {
                let [key, value] = *parts;
                MapType::new(key.into_field("key", true, last_id), value.into_field("value", false, last_id)).into()
            }
        };
        *last_id += 1;
        Arc::new(NestedField::new(*last_id, name, kind, required))
    }
}

/// Whether two names differ at most in case.
pub fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}
