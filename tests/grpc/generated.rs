//! The generated code is checked in, so that the examples need no build script and no `protoc`.

use std::{env, fs, path::Path};

use prost::Message;

#[test]
fn the_checked_in_files_are_what_the_proto_generates() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/proto");
    let out = tempfile::tempdir().unwrap();
    let descriptors = protox::compile(["users.proto"], [&folder]).unwrap();
    fs::write(out.path().join("users.binpb"), descriptors.encode_to_vec()).unwrap();
    tonic_prost_build::configure().out_dir(out.path()).compile_fds(descriptors).unwrap();

    for name in ["users.rs", "users.binpb"] {
        let generated = fs::read(out.path().join(name)).unwrap();
        if env::var_os("REGENERATE").is_some() {
            fs::write(folder.join(name), &generated).unwrap();
        }
        assert!(
            fs::read(folder.join(name)).unwrap() == generated,
            "{name} is out of date: run `REGENERATE=1 cargo test --features grpc --test grpc generated`"
        );
    }
}
