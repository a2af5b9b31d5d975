//! Lazy JSON parsing that allocates no document tree. Accepts the unquoted `NaN` literal that Python emits.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, Peek};

/// A borrowed byte slice that contains exactly one valid JSON value.
#[derive(Clone, Copy)]
pub struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    pub fn parse_bytes(text: &'a [u8]) -> Result<Self, JiterError> {
        let mut reader = Self(text).create_reader();
        let value = Self::read_value(&mut reader)?;
        reader.finish().map(|()| value)
    }

    pub(crate) fn parse_prefix(text: &'a [u8]) -> Result<Self, JiterError> {
        Self::read_value(&mut Self(text).create_reader())
    }

    fn create_reader(self) -> Jiter<'a> {
        Jiter::new(self.0).with_allow_inf_nan()
    }

    #[inline]
    fn read_value(reader: &mut Jiter<'a>) -> Result<Self, JiterError> {
        let (peek, start) = (reader.peek()?, reader.current_index());
        reader.known_skip(peek).map(|()| Self(reader.slice_to_current(start)))
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn equals_literal(self, literal: &str) -> bool {
        self.0 == literal.as_bytes()
    }

    pub fn is_object(self) -> bool {
        self.0[0] == b'{'
    }

    pub fn is_array(self) -> bool {
        self.0[0] == b'['
    }

    /// Iterates over an object's (key, value) pairs; a key is a JSON string. The iterator is empty for other types.
    pub fn iter_fields(self) -> impl Iterator<Item = (Self, Self)> {
        let mut rest = if self.is_object() { self.0 } else { &[] };
        // The text is valid JSON, so exactly one of `{`, `,` and `:` precedes each key and each value.
        let mut next = move || {
            let text = rest.trim_ascii_start().get(1..)?.trim_ascii_start();
            let value = Self::parse_prefix(text).ok()?;
            rest = &text[value.0.len()..];
            Some(value)
        };
        std::iter::from_fn(move || Some((next()?, next()?))).fuse()
    }

    /// Iterates over an array's items. The iterator is empty for other types.
    pub fn iter_items(self) -> impl Iterator<Item = Self> {
        let mut reader = self.create_reader();
        let mut next_token = reader.next_array().ok().flatten();
        std::iter::from_fn(move || {
            let item = next_token.and_then(|_| Self::read_value(&mut reader).ok());
            next_token = item.and_then(|_| reader.array_step().ok()?);
            item
        })
    }

    /// Returns the unescaped text of a JSON string, or `None` if the value is not a string.
    #[inline]
    pub fn to_text(self) -> Option<Cow<'a, str>> {
        match self.0.strip_prefix(b"\"")?.strip_suffix(b"\"")? {
            inner if inner.iter().all(|&byte| byte != b'\\') => str::from_utf8(inner).ok().map(Cow::from),
            _ => self.create_reader().next_str().ok().map(|text| text.to_owned().into()),
        }
    }

    pub fn to_usize(self) -> Option<usize> {
        str::from_utf8(self.0).ok()?.parse().ok()
    }

    /// Converts a JSON number, boolean (0 or 1) or null (NaN) to `f64`. Returns `None` for other types.
    pub fn to_number(self) -> Option<f64> {
        let mut reader = self.create_reader();
        match reader.peek().ok()? {
            Peek::Null => Some(f64::NAN),
            Peek::True | Peek::False => Some(self.equals_literal("true").into()),
            _ => reader.next_float().ok(),
        }
    }

    /// Flattens nested arrays, and appends the result of `read` for each leaf value to `cells`.
    pub fn flatten_arrays_into<T>(self, cells: &mut Vec<T>, read: &impl Fn(Self) -> Option<T>) -> Option<()> {
        if self.is_array() {
            self.iter_items().try_for_each(|item| item.flatten_arrays_into(cells, read))
        } else {
            read(self).map(|cell| cells.push(cell))
        }
    }
}
