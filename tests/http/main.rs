//! The HTTP rules of `docs/http.md`, on axum.

mod bodies;
mod classes;
mod freshness;
mod gate;
mod keys;
mod odd_input;
mod replay;
mod routes;
mod sockets;
mod streamed_writes;
mod support;
mod writes;
