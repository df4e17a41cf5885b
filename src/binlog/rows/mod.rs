//! Reads the mapped columns out of row events, and steps over all others.
//!
//! By default the log names no column and marks none as unsigned, so both come from
//! `information_schema`. That describes the table as it is now. If an event is older, the
//! statement that changed the table lies further on in the log, and clears the shield.

mod layout;
mod source;
mod value;

pub use self::value::{Column, Row};
pub(super) use self::{
    layout::Layout,
    source::{Declared, Source},
    value::{RustType, Value},
};
