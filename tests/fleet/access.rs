//! Settings, passwords and TLS.

use std::{fs, time::Duration};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tower_shield::{Outcome, Redis, RedisLayer, Shield};

use crate::{
    rig::*,
    servers::{Server, free_port},
};

const URL: &str = "redis://user:hunter2@127.0.0.1:1";

async fn assert_shares(redis: Redis) {
    let origin = Origin::new();
    let [a, b] = join_all_of(&redis.deadline(PATIENCE).lease(3 * SHORT_LEASE), &origin).await;
    a.get("/row").await;
    assert_eq!(b.get("/row").await.served.outcome, Outcome::Hit);
    a.write(&origin, "/row").await;
    assert_eq!(b.get("/row").await.version, Some(1));
    assert_eq!((a.stats().last_error, b.stats().last_error), (None, None));
}

async fn refusal(redis: Redis) -> String {
    let writer = shield(steady(redis).writer_only());
    soon(writer.invalidate("/row")).await.unwrap_err().to_string()
}

#[test]
fn settings_that_cannot_work_are_refused_by_name_and_show_no_password() {
    let pem = "-----BEGIN CERTIFICATE-----\n?\n-----END CERTIFICATE-----";
    let secure = || Redis::open("rediss://:hunter2@127.0.0.1:1", "app").unwrap();
    for (setting, result) in [
        ("url", Redis::open("http://user:hunter2@host", "app")),
        ("url", Redis::open("redis://user:hunter2@host/hunter2", "app")),
        ("namespace", Redis::open(URL, "")),
        ("namespace", Redis::open(URL, "{app}")),
        ("sentinels", Redis::sentinel([""; 0], URL, "app")),
        ("primary", Redis::sentinel([URL], "main", "app")),
        ("nodes", Redis::cluster([URL, "redis://user:hunter3@127.0.0.1:2"], "app")),
        ("root_certificates", open(URL).root_certificates(pem)),
        ("root_certificates", secure().root_certificates("/etc/ssl/ca.pem")),
        ("client_certificate", secure().client_certificate(pem, "hunter2")),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(&format!("`{setting}`")) && !error.contains("hunter"), "{error}");
    }
    assert!(!format!("{:?}", open(URL)).contains("hunter"));
}

#[test]
#[should_panic = "`lease` must be between"]
fn a_lease_too_short_to_renew_is_refused() {
    let _ = open(URL).lease(Duration::from_millis(1));
}

#[test]
#[should_panic = "needs a shield that was built with `redis`"]
fn the_layer_is_refused_without_redis() {
    let _ = RedisLayer::new(&Shield::http(), TTL);
}

#[tokio::test]
async fn the_rights_in_the_manual_are_enough_and_a_wrong_password_is_named() {
    let manual = include_str!("../../docs/redis.md");
    let user = manual.lines().find(|line| line.starts_with("user shield ")).unwrap();
    let server =
        Server::start_with(&format!("user default off\n{}", user.replace("users:", "test:")));
    let url = |password| format!("redis://shield:{password}@127.0.0.1:{}/3", server.port);
    assert_shares(open(&url("secret"))).await;

    let error = refusal(open(&url("hunter2"))).await;
    assert!(error.contains("WRONGPASS") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn tls_checks_both_sides() {
    let mut authority = CertificateParams::new([]).unwrap();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let (root, leaf) = (authority.pem(), leaf.signed_by(&key, &authority).unwrap().pem());
    let key = key.serialize_pem();

    let (files, port) = (tempfile::tempdir().unwrap(), free_port());
    let mut config = format!("tls-port {port}\n");
    for (name, pem) in [("ca-cert", &root), ("cert", &leaf), ("key", &key)] {
        fs::write(files.path().join(name), pem).unwrap();
        config += &format!("tls-{name}-file {:?}\n", files.path().join(name));
    }
    let _server = Server::start_with(&config);

    let secure = || open(&format!("rediss://127.0.0.1:{port}"));
    let known = |redis: Redis| redis.client_certificate(&*leaf, &*key).unwrap();
    let trusting = secure().root_certificates(&*root).unwrap();
    assert_shares(known(trusting.clone())).await;
    assert!(refusal(known(secure())).await.contains("certificate"));
    assert!(refusal(trusting).await.contains("unreachable"));
}
