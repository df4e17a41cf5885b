//! What a column's declaration says of the bytes that the log holds for it.

use mysql_async::consts::ColumnType;

use super::{RustType, Value};
use crate::binlog::error::Unreadable;

/// The server's `latin1` is Windows-1252, which has these at 0x80 to 0x9F.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

/// A row of `information_schema.COLUMNS`.
pub(in crate::binlog) struct Declared {
    pub(in crate::binlog) name: String,
    pub(in crate::binlog) place: usize,
    /// Such as `int(10) unsigned`.
    pub(in crate::binlog) sql_type: String,
    pub(in crate::binlog) charset: Option<String>,
    pub(in crate::binlog) nullable: bool,
    pub(in crate::binlog) in_primary_key: bool,
}

/// A mapped column.
pub(in crate::binlog) struct Source {
    pub(super) name: String,
    pub(super) place: usize,
    sql_type: String,
    nullable: bool,
    pub(in crate::binlog) in_primary_key: bool,
    encoding: Encoding,
}

enum Encoding {
    Signed,
    Unsigned,
    Utf8,
    Latin1,
    /// The log drops the trailing zeros of a `BINARY`.
    Bytes {
        padded_to: usize,
    },
    Uuid,
    Enum {
        labels: Vec<String>,
    },
    Date,
}

impl Declared {
    /// MariaDB marks its compressed columns and its old time formats with a comment. The client
    /// can't tell how long their values are.
    pub(in crate::binlog) fn can_be_skipped(&self) -> Result<(), Unreadable> {
        if self.sql_type.ends_with("*/") {
            return Err(self.unsupported("can't be read"));
        }
        Ok(())
    }

    fn unsupported(&self, problem: &str) -> Unreadable {
        let charset = self.charset.as_ref().map_or_else(String::new, |name| format!(" in {name}"));
        Unreadable::column(&self.name, format!("{problem}, as it is {}{charset}", self.sql_type))
    }

    fn encoding(&self) -> Option<Encoding> {
        let (kind, details) = self.sql_type.split_once(['(', ' ']).unwrap_or((&self.sql_type, ""));
        Some(match kind {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => {
                if details.contains("unsigned") { Encoding::Unsigned } else { Encoding::Signed }
            }
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
                match self.charset.as_deref()? {
                    "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => Encoding::Utf8,
                    "latin1" => Encoding::Latin1,
                    _ => return None,
                }
            }
            "binary" => Encoding::Bytes { padded_to: details.strip_suffix(')')?.parse().ok()? },
            "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                Encoding::Bytes { padded_to: 0 }
            }
            "uuid" => Encoding::Uuid,
            "enum" => Encoding::Enum { labels: enum_labels(details)? },
            "date" => Encoding::Date,
            _ => return None,
        })
    }
}

/// Reads `'a','it''s')`. Label 0 is the empty text that stands for an invalid value.
fn enum_labels(list: &str) -> Option<Vec<String>> {
    let mut labels = vec![String::new()];
    let mut chars = list.chars().peekable();
    while chars.next()? == '\'' {
        let mut label = String::new();
        loop {
            label.push(match chars.next()? {
                '\'' if chars.next_if_eq(&'\'').is_none() => break,
                '\\' => match chars.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    '0' => '\0',
                    escaped => escaped,
                },
                // The catalogue shows this for a character that takes four bytes.
                '?' => return None,
                plain => plain,
            });
        }
        labels.push(label);
        chars.next_if_eq(&',');
    }
    Some(labels)
}

impl Source {
    pub(in crate::binlog) fn find(name: &str, all: &[Declared]) -> Result<Self, Unreadable> {
        let declared = all.iter().find(|column| column.name.to_lowercase() == name.to_lowercase());
        let declared = declared.ok_or_else(|| Unreadable(format!("has no column {name:?}")))?;
        Ok(Self {
            name: name.to_owned(),
            place: declared.place,
            sql_type: declared.sql_type.clone(),
            nullable: declared.nullable,
            in_primary_key: declared.in_primary_key,
            encoding: declared.encoding().ok_or_else(|| declared.unsupported("can't be mapped"))?,
        })
    }

    pub(in crate::binlog) fn suits(&self, rust_type: &RustType) -> Result<(), Unreadable> {
        let RustType { name, holds } = rust_type;
        let problem = if !holds(&self.sample()) {
            format!("is {}, which can't be mapped to `{name}`", self.sql_type)
        } else if self.nullable && !holds(&Value::Null) {
            format!("can be NULL, so it must be mapped to `Option<{name}>` and not `{name}`")
        } else {
            return Ok(());
        };
        Err(Unreadable::column(&self.name, problem))
    }

    /// A value of this column's kind.
    fn sample(&self) -> Value {
        match self.encoding {
            Encoding::Signed | Encoding::Unsigned => Value::Integer(0),
            Encoding::Bytes { .. } => Value::Bytes(Vec::new()),
            _ => Value::Text(String::new()),
        }
    }

    pub(super) fn can_be_logged_as(&self, logged: ColumnType) -> bool {
        use ColumnType::*;
        match self.encoding {
            Encoding::Signed | Encoding::Unsigned => matches!(
                logged,
                MYSQL_TYPE_TINY
                    | MYSQL_TYPE_SHORT
                    | MYSQL_TYPE_INT24
                    | MYSQL_TYPE_LONG
                    | MYSQL_TYPE_LONGLONG
            ),
            Encoding::Enum { .. } => logged == MYSQL_TYPE_ENUM,
            Encoding::Date => logged == MYSQL_TYPE_NEWDATE,
            _ => matches!(logged, MYSQL_TYPE_STRING | MYSQL_TYPE_VARCHAR | MYSQL_TYPE_BLOB),
        }
    }

    pub(super) fn decode(&self, bytes: &[u8]) -> Option<Value> {
        let padded = |length: usize| {
            let mut padded = bytes.to_vec();
            padded.resize(length.max(bytes.len()), 0);
            padded
        };
        Some(match &self.encoding {
            Encoding::Unsigned => Value::Integer(little_endian(bytes).into()),
            Encoding::Signed => {
                let unused = 8 * 8_usize.checked_sub(bytes.len())?;
                let at_top = little_endian(bytes).checked_shl(unused as u32)?.cast_signed();
                Value::Integer((at_top >> unused).into())
            }
            Encoding::Utf8 => Value::Text(str::from_utf8(bytes).ok()?.to_owned()),
            Encoding::Latin1 => Value::Text(bytes.iter().copied().map(latin1).collect()),
            Encoding::Bytes { padded_to } => Value::Bytes(padded(*padded_to)),
            Encoding::Uuid => {
                let hex = format!("{:032x}", u128::from_be_bytes(padded(16).try_into().ok()?));
                Value::Text([0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-"))
            }
            Encoding::Enum { labels } => {
                Value::Text(labels.get(little_endian(bytes) as usize)?.clone())
            }
            Encoding::Date => {
                let date = little_endian(bytes);
                Value::Text(format!("{:04}-{:02}-{:02}", date >> 9, date >> 5 & 15, date & 31))
            }
        })
    }
}

fn latin1(byte: u8) -> char {
    let special = byte.checked_sub(0x80).and_then(|place| WINDOWS_1252.chars().nth(place.into()));
    special.unwrap_or(byte.into())
}

pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::mutants;
    use std::mem::discriminant;

    #[test]
    fn a_damaged_declaration_or_value_is_refused_or_read_as_the_columns_kind() {
        let mut decoded = 0;
        for sql_type in ["int(11)", "int unsigned", "text", "uuid", "date", r"enum('a''b','\n')"] {
            for bytes in mutants(sql_type.as_bytes()).take(5000).chain([sql_type.into()]) {
                let column = Declared {
                    name: "a".into(),
                    place: 0,
                    sql_type: String::from_utf8_lossy(&bytes).into(),
                    charset: Some("latin1".into()),
                    nullable: false,
                    in_primary_key: false,
                };
                let Ok(source) = Source::find("a", &[column]) else { continue };
                for value in (0..20).filter_map(|length| source.decode(&bytes.repeat(20)[..length]))
                {
                    assert_eq!(discriminant(&value), discriminant(&source.sample()));
                    decoded += 1;
                }
            }
        }
        assert!(decoded > 1000, "{decoded}");
    }
}
