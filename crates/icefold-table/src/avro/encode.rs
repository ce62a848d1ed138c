//! Writes Avro's binary encoding.

#[derive(Default)]
pub(crate) struct Encoder {
    pub(super) written: Vec<u8>,
}

impl Encoder {
    pub(crate) fn long(&mut self, value: impl Into<i64>) {
        let value = value.into();
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.written.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.written.push(zigzag as u8);
    }

    pub(crate) fn boolean(&mut self, value: bool) {
        self.written.push(value.into());
    }

    pub(crate) fn fixed(&mut self, bytes: &[u8]) {
        self.written.extend_from_slice(bytes);
    }

    pub(crate) fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.long(bytes.as_ref().len() as i64);
        self.fixed(bytes.as_ref());
    }

    /// A union of null and one other type.
    pub(crate) fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.long(value.is_some());
        if let Some(value) = value {
            write(self, value);
        }
    }

    /// An array or a map.
    pub(crate) fn array<T>(&mut self, items: impl Iterator<Item = T> + Clone, mut write: impl FnMut(&mut Self, T)) {
        let count = items.clone().count();
        if count > 0 {
            self.long(count as i64);
            items.for_each(|item| write(self, item));
        }
        self.long(0);
    }

    /// An array that is written as null when it is empty.
    pub(crate) fn optional_array<T>(
        &mut self,
        items: impl Iterator<Item = T> + Clone,
        write: impl FnMut(&mut Self, T),
    ) {
        self.optional(items.clone().next(), |encoder, _| encoder.array(items, write));
    }
}
