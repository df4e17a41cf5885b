//! Tests of the `binlog` feature.
