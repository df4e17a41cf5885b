//! Tests of the `fleet` feature.
