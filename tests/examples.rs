//! Builds the short examples, runs them, and checks what they print.

#[path = "compile_errors/cargo.rs"]
mod cargo;

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

fn example(name: &str) -> Command {
    let (messages, log) = cargo::cargo("build", &["--example", name]);
    let executable = messages.iter().find_map(|message| message["executable"].as_str());
    Command::new(executable.unwrap_or_else(|| panic!("{name} did not build:\n{log}")))
}

fn lines_of(command: &mut Command) -> Vec<String> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout.lines().map(Result::unwrap).collect()
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn the_grpc_client_reads_its_writes_from_the_grpc_server() {
    let mut server =
        Server(example("grpc_server").arg("127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(server.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let greeting = log.next().unwrap();
    let address = greeting.strip_prefix("listening on ").unwrap();

    let printed = lines_of(example("grpc_client").arg(address));
    assert_eq!(printed, ["Grace: loaded", "Grace: hit", "Edsger: loaded", "Edsger: hit"]);
    drop(server);
    assert_eq!(log.collect::<Vec<_>>(), ["loading user 1"; 2]);
}

#[test]
fn the_hyper_client_misses_and_then_hits() {
    let expected = [
        r#"b"EUR 1.08" ["shield; fwd=miss", "shield; fwd=miss"]"#,
        r#"b"EUR 1.08" ["shield; fwd=miss", "shield; hit"]"#,
    ];
    assert_eq!(lines_of(&mut example("hyper")), expected);
}

#[test]
fn the_function_loads_once_for_a_thousand_callers() {
    let expected = [
        "loading user 1",
        "1000 callers got Ada",
        "loading user 1",
        r#"Some(User { name: "Ada" })"#,
        "loading user 2",
        "None",
        "loading user 3",
        "Some(TimedOut)",
    ];
    assert_eq!(lines_of(&mut example("function")), expected);
}

/// It checks its own promises, and fails if one is broken.
#[test]
fn the_flash_sale_runs() {
    assert!(!lines_of(&mut example("flash_sale")).is_empty());
}
