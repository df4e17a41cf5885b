//! Settings, passwords and TLS.

use std::{fs, time::Duration};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tower_shield::{Outcome, Redis, RedisLayer, Shield};

use crate::{
    rig::*,
    servers::{Cluster, Server, Watched, free_port},
};

const URL: &str = "redis://user:hunter2@127.0.0.1:1";

async fn assert_shares(redis: Redis) {
    let origin = Origin::new();
    let [a, b] = join_all_of(&redis.deadline(PATIENCE).lease(2 * SHORT_LEASE), &origin).await;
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

async fn assert_wrong_password(redis: Redis) {
    let join_error = soon(shield(steady(redis.clone())).joined()).await.unwrap_err();
    for error in [join_error.to_string(), refusal(redis).await] {
        assert!(error.contains("Redis rejected") && error.contains("WRONGPASS"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

fn user_in_the_manual() -> String {
    let mut manual = include_str!("../../docs/redis.md").lines();
    let rights = manual.find_map(|line| line.strip_prefix("user shield ")).unwrap();
    format!("shield {}", rights.replace("users:", "test:"))
}

/// Replicas and Sentinels still get in as the default user, but a node can do nothing as that.
fn admit_only_the_manuals_user(server: &Server) {
    server.run(&format!("ACL SETUSER {}", user_in_the_manual()));
    server.run("ACL SETUSER default -eval -evalsha");
}

fn with_login(url: &str, login: &str) -> String {
    url.replace("://", &format!("://{login}@"))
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
    let server = Server::start_with(&format!("user default off\nuser {}", user_in_the_manual()));
    let url = |password| format!("redis://shield:{password}@127.0.0.1:{}/3", server.port);
    assert_shares(open(&url("secret"))).await;
    assert_wrong_password(open(&url("hunter2"))).await;
}

#[tokio::test]
async fn joined_names_a_missing_password_or_right_and_succeeds_once_that_is_mended() {
    let server = Server::start_with("user mute on >secret ~* &* +@all -@scripting");
    let mute = shield(brisk(open(&with_login(&server.url(), "mute:secret"))));
    let error = soon(mute.joined()).await.unwrap_err().to_string();
    assert!(error.contains("evalsha"), "{error}");
    server.run("ACL SETUSER mute +@scripting");
    eventually("it joins", async || mute.joined().await.is_ok()).await;

    server.run("CONFIG SET requirepass secret");
    let error = soon(shield(steady(open(&server.url()))).joined()).await.unwrap_err();
    assert!(error.to_string().contains("NOAUTH"), "{error}");
}

#[tokio::test]
async fn sentinels_and_their_primary_each_take_their_own_credentials() {
    let servers = Watched::start();
    [&servers.primary, &servers.replica].into_iter().for_each(admit_only_the_manuals_user);
    for sentinel in &servers.sentinels {
        sentinel
            .run("ACL SETUSER asker on >question +@connection +sentinel|get-master-addr-by-name");
        sentinel.run("ACL SETUSER default -sentinel|get-master-addr-by-name");
    }
    let redis = |asker, shield| {
        let primary = with_login(Watched::PRIMARY, shield);
        let sentinels = servers.urls().into_iter().map(|url| with_login(&url, asker));
        Redis::sentinel(sentinels, &primary, NAMESPACE).unwrap()
    };
    assert_shares(redis("asker:question", "shield:secret")).await;
    assert_wrong_password(redis("asker:hunter2", "shield:secret")).await;
    assert_wrong_password(redis("asker:question", "shield:hunter2")).await;

    for sentinel in &servers.sentinels {
        sentinel.run("ACL SETUSER asker -sentinel|get-master-addr-by-name");
    }
    let unentitled = shield(steady(redis("asker:question", "shield:secret")));
    let error = soon(unentitled.joined()).await.unwrap_err().to_string();
    assert!(error.contains("no permissions"), "{error}");
}

#[tokio::test]
async fn a_cluster_gets_the_credentials_on_every_shard() {
    let cluster = Cluster::start();
    cluster.servers().for_each(admit_only_the_manuals_user);
    // The log is on a shard that the nodes must find for themselves.
    let seed = cluster.primaries[(cluster.shard_of(HEAD) + 1) % 3].url();
    let redis = |login| Redis::cluster([with_login(&seed, login)], NAMESPACE).unwrap();
    assert_shares(redis("shield:secret")).await;
    assert_wrong_password(redis("shield:hunter2")).await;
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
