//! Tests of the `grpc` feature.
