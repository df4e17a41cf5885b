//! Runs cargo on this package, from inside one of its tests.

use std::{env, process::Command};

use serde_json::Value;

/// Cargo's JSON messages for `arguments`, and all that it printed besides.
pub fn cargo(subcommand: &str, arguments: &[&str]) -> (Vec<Value>, String) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    // Some build scripts watch these, and would have everything built again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo.args([subcommand, "--locked", "--all-features", "--message-format=json"]);
    let output = cargo.args(arguments).output().unwrap();
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    (messages.map(Result::unwrap).collect(), String::from_utf8_lossy(&output.stderr).into())
}
