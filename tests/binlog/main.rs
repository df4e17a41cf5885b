//! The binlog follower, on a real MariaDB. Set `MYSQLD` to a `mysqld` to run the same on MySQL.

#[path = "../../examples/support/redis.rs"]
mod redis_server;

mod database;
mod node;
mod relay;

mod columns;
mod definitions;
mod faults;
mod fleet;
mod start;
mod user_service;
mod writes;
