//! The Rust types that columns are mapped to.

/// One column of one row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Null,
    Integer(i128),
    Text(String),
    Bytes(Vec<u8>),
}

/// A Rust type that a column can be mapped to.
///
/// | Column | Rust type |
/// | --- | --- |
/// | `TINYINT` to `BIGINT`, signed or not | any integer that holds the value, `bool`, `String` |
/// | `CHAR`, `VARCHAR`, `TEXT`, `ENUM`, `DATE`, MariaDB's `UUID` | `String` |
/// | `BINARY`, `VARBINARY`, `BLOB` | `Vec<u8>` |
/// | one that can be `NULL` | an `Option` of these |
#[diagnostic::on_unimplemented(
    message = "a column can't be mapped to `{Self}`",
    note = "use an integer, `bool`, `String`, `Vec<u8>`, or an `Option` of one"
)]
pub trait Column: Sized {
    #[doc(hidden)]
    fn from_value(value: &Value) -> Option<Self>;

    /// As it is written in code, without paths.
    #[doc(hidden)]
    fn name() -> String {
        std::any::type_name::<Self>().to_owned()
    }
}

/// `N` mapped columns: one [`Column`], or a tuple of up to eight.
#[diagnostic::on_unimplemented(
    message = "`{Self}` doesn't match the list of columns",
    note = "take one value for one column, and a tuple with a value for each of several"
)]
pub trait Row<const N: usize>: Sized {
    /// Fails with the place of the first value that doesn't fit.
    #[doc(hidden)]
    fn from_values(values: &[Value]) -> Result<Self, usize>;

    #[doc(hidden)]
    fn types() -> [RustType; N];
}

/// A [`Column`], with its type erased.
#[derive(Debug)]
pub struct RustType {
    pub(in crate::binlog) name: String,
    pub(in crate::binlog) holds: fn(&Value) -> bool,
}

impl RustType {
    fn of<T: Column>() -> Self {
        Self { name: T::name(), holds: |value| T::from_value(value).is_some() }
    }
}

macro_rules! integer_columns {
    ($($integer:ty),*) => {$(
        impl Column for $integer {
            fn from_value(value: &Value) -> Option<Self> {
                let &Value::Integer(integer) = value else { return None };
                integer.try_into().ok()
            }
        }
    )*};
}

integer_columns!(u8, u16, u32, u64, usize, i8, i16, i32, i64, i128);

impl Column for bool {
    fn from_value(value: &Value) -> Option<Self> {
        i128::from_value(value).map(|integer| integer != 0)
    }
}

impl Column for String {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Text(text) => Some(text.clone()),
            Value::Integer(integer) => Some(integer.to_string()),
            Value::Null | Value::Bytes(_) => None,
        }
    }

    fn name() -> String {
        "String".to_owned()
    }
}

impl Column for Vec<u8> {
    fn from_value(value: &Value) -> Option<Self> {
        let Value::Bytes(bytes) = value else { return None };
        Some(bytes.clone())
    }

    fn name() -> String {
        "Vec<u8>".to_owned()
    }
}

impl<T: Column> Column for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }

    fn name() -> String {
        format!("Option<{}>", T::name())
    }
}

fn column<T: Column>(values: &[Value], place: usize) -> Result<T, usize> {
    values.get(place).and_then(T::from_value).ok_or(place)
}

impl<T: Column> Row<1> for T {
    fn from_values(values: &[Value]) -> Result<Self, usize> {
        column(values, 0)
    }

    fn types() -> [RustType; 1] {
        [RustType::of::<T>()]
    }
}

macro_rules! tuple_rows {
    ($($width:literal: $($column:ident $place:literal),*;)*) => {$(
        impl<$($column: Column),*> Row<$width> for ($($column,)*) {
            fn from_values(values: &[Value]) -> Result<Self, usize> {
                Ok(($(column::<$column>(values, $place)?,)*))
            }

            fn types() -> [RustType; $width] {
                [$(RustType::of::<$column>()),*]
            }
        }
    )*};
}

tuple_rows! {
    2: A 0, B 1;
    3: A 0, B 1, C 2;
    4: A 0, B 1, C 2, D 3;
    5: A 0, B 1, C 2, D 3, E 4;
    6: A 0, B 1, C 2, D 3, E 4, F 5;
    7: A 0, B 1, C 2, D 3, E 4, F 5, G 6;
    8: A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7;
}
