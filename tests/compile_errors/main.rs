//! The commonest mistakes give errors that say what to do.
//!
//! The test compiles itself again with `mistakes.rs` in it. Only this crate's own words are looked
//! for, so the compiler is free to change its.

#![allow(unexpected_cfgs)]

mod cargo;
#[cfg(mistakes)]
mod mistakes;

#[test]
fn each_mistake_is_told_its_remedy() {
    let (messages, log) =
        cargo::cargo("rustc", &["--test", "compile_errors", "--", "--cfg", "mistakes"]);
    let errors = messages.iter().map(|it| &it["message"]).filter(|it| it["level"] == "error");

    let lines = (1_u64..).zip(include_str!("mistakes.rs").lines());
    let remedies: Vec<_> =
        lines.filter_map(|(at, line)| Some((at + 1, line.split_once("//~ ")?.1))).collect();
    assert!(!remedies.is_empty());
    let mut untold = String::new();
    for (line, remedy) in remedies {
        let here = errors.clone().filter(|error| {
            let mut spans = error["spans"].as_array().into_iter().flatten();
            spans.any(|span| span["is_primary"] == true && span["line_start"] == line)
        });
        let said: String = here.filter_map(|error| error["rendered"].as_str()).collect();
        if !said.contains(remedy) {
            untold += &format!("line {line} should be told {remedy:?}, but got:\n{said}\n");
        }
    }
    assert!(untold.is_empty(), "{untold}{log}");
}
