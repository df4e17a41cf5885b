//! Walks the rows of an event.
//!
//! The client's own decoder builds every column of every row, and needs `binlog_row_metadata` to
//! know an unsigned one.

use mysql_async::{
    binlog::events::{RowsEventData, TableMapEvent},
    consts::ColumnType,
};

use super::{Source, Value, source::little_endian};
use crate::binlog::error::Unreadable;

/// How the log lays out the rows of one table, and which columns are wanted of them.
pub(in crate::binlog) struct Layout {
    widths: Vec<Width>,
    sources: Vec<Source>,
}

#[derive(Clone, Copy)]
enum Width {
    Fixed(usize),
    /// The value follows its length, which takes this many bytes.
    Prefixed(usize),
}

/// One column of one image of a row.
#[derive(Clone, Copy)]
enum Cell<'a> {
    LeftOut,
    Null,
    Bytes(&'a [u8]),
}

impl Width {
    fn of(logged: ColumnType, metadata: &[u8]) -> Option<Self> {
        use ColumnType::*;
        let meta = |place: usize| metadata.get(place).copied().map(usize::from);
        let with_fraction = |whole: usize| Some(Self::Fixed(whole + meta(0)?.div_ceil(2)));
        let text = |longest: usize| Self::Prefixed(if longest < 256 { 1 } else { 2 });
        // Nine digits take four bytes, and two of the rest take one.
        let decimal = |digits: usize| digits / 9 * 4 + (digits % 9).div_ceil(2);
        Some(match logged {
            MYSQL_TYPE_TINY | MYSQL_TYPE_YEAR => Self::Fixed(1),
            MYSQL_TYPE_SHORT => Self::Fixed(2),
            MYSQL_TYPE_INT24 | MYSQL_TYPE_NEWDATE | MYSQL_TYPE_TIME => Self::Fixed(3),
            MYSQL_TYPE_LONG | MYSQL_TYPE_FLOAT | MYSQL_TYPE_TIMESTAMP => Self::Fixed(4),
            MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DOUBLE | MYSQL_TYPE_DATETIME => Self::Fixed(8),
            MYSQL_TYPE_TIME2 => with_fraction(3)?,
            MYSQL_TYPE_TIMESTAMP2 => with_fraction(4)?,
            MYSQL_TYPE_DATETIME2 => with_fraction(5)?,
            MYSQL_TYPE_BIT => Self::Fixed(meta(1)? + meta(0)?.div_ceil(8)),
            MYSQL_TYPE_ENUM | MYSQL_TYPE_SET => Self::Fixed(meta(1)?),
            MYSQL_TYPE_NEWDECIMAL => {
                Self::Fixed(decimal(meta(0)?.checked_sub(meta(1)?)?) + decimal(meta(1)?))
            }
            MYSQL_TYPE_VARCHAR => text(meta(0)? | meta(1)? << 8),
            // Two more bits of the length are kept, inverted, in the byte for the type.
            MYSQL_TYPE_STRING => text(meta(1)? | (!meta(0)? & 0x30) << 4),
            MYSQL_TYPE_BLOB | MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_JSON | MYSQL_TYPE_VECTOR => {
                Self::Prefixed(meta(0)?)
            }
            // MySQL's hidden column under an index on a JSON array, which it logs as JSON.
            MYSQL_TYPE_TYPED_ARRAY => Self::Prefixed(4),
            _ => return None,
        })
    }

    fn take<'a>(self, data: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = match self {
            Self::Fixed(length) => length,
            Self::Prefixed(prefix) => little_endian(data.split_off(..prefix)?).try_into().ok()?,
        };
        data.split_off(..length)
    }
}

impl Layout {
    pub(in crate::binlog) fn new(
        map: &TableMapEvent<'_>,
        sources: Vec<Source>,
    ) -> Result<Self, Unreadable> {
        let logged = |place| map.get_column_type(place).ok().flatten();
        let width = |place| Width::of(logged(place)?, map.get_column_metadata(place)?);
        let widths = (0..map.columns_count() as usize).map(width).collect::<Option<_>>();
        let widths = widths.ok_or_else(|| Unreadable("has a column of an unknown type".into()))?;
        for source in &sources {
            if !logged(source.place).is_some_and(|logged| source.can_be_logged_as(logged)) {
                return Err(Unreadable::column(&source.name, "has changed since it was logged"));
            }
        }
        Ok(Self { widths, sources })
    }

    /// Calls `visit` with the wanted values of each row, before and after, and counts the rows.
    pub(in crate::binlog) fn each_row(
        &self,
        event: &RowsEventData<'_>,
        mut visit: impl FnMut(Option<&[Value]>, Option<&[Value]>) -> Result<(), Unreadable>,
    ) -> Result<u64, Unreadable> {
        let malformed = || Unreadable("has a row event that can't be decoded".to_owned());
        if event.num_columns() != self.widths.len() as u64 {
            return Err(malformed());
        }
        let images = [event.columns_before_image(), event.columns_after_image()];
        let images: [Option<Vec<usize>>; 2] = images.map(|bits| Some(bits?.iter_ones().collect()));
        let mut values = [Vec::new(), Vec::new()];
        let mut cells = vec![Cell::LeftOut; self.widths.len()];
        let (mut data, mut rows) = (event.rows_data(), 0);
        while !data.is_empty() {
            let unread = data.len();
            // A column left out of an update's second image is unchanged: its cell stays.
            for (logged, values) in images.iter().zip(&mut values) {
                let Some(logged) = logged else { continue };
                self.read_image(logged, &mut data, &mut cells).ok_or_else(malformed)?;
                self.decode(&cells, values)?;
            }
            if data.len() == unread {
                return Err(malformed());
            }
            let [old, new] = [0, 1].map(|side| images[side].is_some().then_some(&*values[side]));
            visit(old, new)?;
            rows += 1;
        }
        Ok(rows)
    }

    fn read_image<'a>(
        &self,
        logged: &[usize],
        data: &mut &'a [u8],
        cells: &mut [Cell<'a>],
    ) -> Option<()> {
        let nulls = data.split_off(..logged.len().div_ceil(8))?;
        for (bit, &place) in logged.iter().enumerate() {
            let is_null = nulls[bit / 8] >> (bit % 8) & 1 == 1;
            cells[place] =
                if is_null { Cell::Null } else { Cell::Bytes(self.widths[place].take(data)?) };
        }
        Some(())
    }

    fn decode(&self, cells: &[Cell<'_>], values: &mut Vec<Value>) -> Result<(), Unreadable> {
        values.clear();
        for source in &self.sources {
            let value = match cells[source.place] {
                Cell::Null => Ok(Value::Null),
                Cell::Bytes(bytes) => source.decode(bytes).ok_or("holds a malformed value"),
                Cell::LeftOut => Err("was left out of the log by `binlog_row_image`"),
            };
            values.push(value.map_err(|problem| Unreadable::column(&source.name, problem))?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::mutants;

    #[test]
    fn any_type_with_damaged_metadata_takes_no_more_than_the_row_has() {
        let mut taken = 0;
        for bytes in mutants(&[4, 2, 3, 0, 0, 0, 1, 2, 3, 4, 5, 6]).take(2000) {
            let (metadata, row) = bytes.split_at(2);
            let types = (0..=u8::MAX).filter_map(|code| ColumnType::try_from(code).ok());
            for width in types.filter_map(|logged| Width::of(logged, metadata)) {
                let mut rest = row;
                if let Some(value) = width.take(&mut rest) {
                    assert!(row.ends_with(&[value, rest].concat()));
                    taken += 1;
                }
            }
        }
        assert!(taken > 1000, "{taken}");
    }
}
