//! What is in Redis: format 1, and everything that isn't.

use tower_shield::Outcome;

use crate::{rig::*, servers::Server};

fn set_record(server: &Server, key: &str, record: &[u8]) {
    redis::cmd("HSET").arg(key).arg("record").arg(record).exec(&mut server.connect()).unwrap();
}

#[tokio::test]
async fn a_truncated_foreign_or_future_value_is_a_miss_and_is_replaced() {
    let (server, _origin, [a, b, c]) = fleet().await;
    a.get("/other").await;
    let of_another_key: Vec<u8> = server.ask(&format!("HGET {} record", values(&server)[0]));
    for damage in 0..9 {
        let (path, before) = (format!("/{damage}"), values(&server));
        a.get(&path).await;
        let key = values(&server).into_iter().find(|key| !before.contains(key)).unwrap();
        let record: Vec<u8> = server.ask(&format!("HGET {key} record"));
        match damage {
            0 => set_record(&server, &key, &record[..record.len() - 1]),
            1 => set_record(&server, &key, b""),
            2 => set_record(&server, &key, &[b"tsh\x02", &record[4..]].concat()),
            3 => set_record(&server, &key, &of_another_key),
            4 => server.run(&format!("SET {key} foreign")),
            5 => server.run(&format!("HSET {key} born yesterday")),
            6 => server.run(&format!("HSET {key} holder somebody")),
            7 => server.run(&format!("HDEL {key} record")),
            _ => server.run(&format!("SET {} foreign", key.rsplit_once(':').unwrap().0)),
        }
        assert_eq!(b.get(&path).await.summary(), (Some(0), Outcome::Loaded), "{damage}");
        assert_eq!(c.get(&path).await.summary(), (Some(0), Outcome::Hit), "{damage}");
    }
}

/// Nodes of two releases share a Redis during a deploy, so these names and bytes must keep their
/// meaning. They are `GET /users/42?full` at version "1", tagged `rows`.
#[tokio::test]
async fn a_stored_sample_of_format_1_is_still_read() {
    const RESOURCE: &str = "test:{ef0a6c56825370155a6bb684594aa89f}";
    const VARIANT: &str = "e0998d02284d6409a89d66c76b80bd6658dbdba58acdf71da9ff9c60e93ff4de";
    const RECORD: &[u8] = b"tsh\x01P\xbbLb\x1f\x9f\x7f\x95\
        \x98\x00\x92\x01\x01\x00\xce\x10\x9e`\t\xc0o\x93\xce\x11\xe1\xa3\x00\x00\xc0\
        \x91\xc4\x10\xd8xU\xa7c7\xf1Yxj=\x01G\x0f\xc6\x98\
        \x97\xcc\xc8\x02\x92\x92\xaccontent-type\xc4\ntext/plain\
        \x92\xadcache-control\xc4\x0bmax-age=300\xc4\x0242\xc0\x00\xc0";

    let (server, origin, key) = (Server::start(), Origin::new(), format!("{RESOURCE}:{VARIANT}"));
    let (id, (now, _)) = (server.info("master_replid"), server.ask::<(u64, u64)>("TIME"));
    server.run(&format!("HSET {HEAD} server {id} epoch 1 last 1 since 0"));
    server.run(&format!("HSET {RESOURCE} generation 1"));
    server.run(&format!("HSET {key} generation 1 server {id} born {now}000000 holder {:016}", 1));
    set_record(&server, &key, RECORD);

    let node = Node::join(steady(open(&server.url())).version("1"), &origin).await;
    let read = node.get("/users/42?full").await;
    assert_eq!(read.summary(), (Some(42), Outcome::Hit));
    assert!(read.is_confirmed() && read.headers["content-type"] == "text/plain");
    soon(node.shield.invalidate_tag("rows")).await.unwrap();
    assert_eq!(node.get("/users/42?full").await.served.outcome, Outcome::Loaded);
}
