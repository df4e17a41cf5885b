//! The gRPC protocol, with tonic servers and clients on loopback.

mod clock;
mod deadlines;
mod foreign;
mod frames;
mod generated;
mod invalidation;
mod origin;
mod rig;
mod scenes;
mod sharing;
mod wire;

mod users {
    include!("../../examples/proto/users.rs");
}
