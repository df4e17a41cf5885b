//! Places in a binlog.

use std::fmt;

/// A place in the server's binlog, as `SHOW MASTER STATUS` gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Position {
    /// The name of a log file.
    pub file: String,
    /// Bytes from its start.
    pub offset: u64,
}

impl Position {
    /// Files are numbered, and the number may gain a digit.
    pub(super) fn is_before(&self, other: &Self) -> bool {
        (self.file.len(), &self.file, self.offset) < (other.file.len(), &other.file, other.offset)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

/// Tells a log file from one of the same name on another server, or from before a reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Birth {
    pub(super) server_id: u32,
    pub(super) unix_time: u32,
}

/// A place between two transactions, from which reading can resume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Border {
    pub(super) position: Position,
    pub(super) birth: Birth,
}

#[cfg(feature = "redis")]
impl Border {
    pub(super) fn encode(&self) -> String {
        let (Birth { server_id, unix_time }, Position { file, offset }) =
            (self.birth, &self.position);
        format!("1 {server_id} {unix_time} {offset} {file}")
    }

    pub(super) fn decode(text: &str) -> Option<Self> {
        let mut fields = text.strip_prefix("1 ")?.splitn(4, ' ');
        let birth = Birth {
            server_id: fields.next()?.parse().ok()?,
            unix_time: fields.next()?.parse().ok()?,
        };
        let offset = fields.next()?.parse().ok()?;
        Some(Self { birth, position: Position { file: fields.next()?.to_owned(), offset } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(file: &str, offset: u64) -> Position {
        Position { file: file.to_owned(), offset }
    }

    #[test]
    fn positions_are_ordered_by_file_number_and_then_offset() {
        assert!(at("log.000001", 900).is_before(&at("log.000002", 4)));
        assert!(at("log.999999", 900).is_before(&at("log.1000000", 4)));
        assert!(!at("log.000001", 4).is_before(&at("log.000001", 4)));
    }

    #[test]
    #[cfg(feature = "redis")]
    fn a_saved_border_reads_back_and_another_format_does_not() {
        let birth = Birth { server_id: 7, unix_time: 1_800_000_000 };
        let border = Border { position: at("my log.000003", 4711), birth };
        assert_eq!(Border::decode(&border.encode()), Some(border));
        assert_eq!(Border::decode("2 7 1800000000 4711 log.000003"), None);
    }
}
