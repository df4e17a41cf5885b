//! Plain functions behind the layers.

pub(crate) mod exports {}
