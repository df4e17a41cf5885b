//! The example, on two nodes.

#[path = "../../examples/user_service/service/mod.rs"]
mod service;

use axum::{Router, body::Body, http::Request};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use service::{Addresses, Service};
use tower::ServiceExt;

use crate::{
    database::{Database, PASSWORD},
    node::eventually,
    redis_server::Server,
};

async fn call(node: &Router, line: &str, body: Value) -> (u16, Value) {
    let (method, uri) = line.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(uri);
    let request = match body {
        Value::Null => request.body(Body::empty()),
        json => request.header("content-type", "application/json").body(json.to_string().into()),
    };
    let (head, body) = node.clone().oneshot(request.unwrap()).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    (head.status.as_u16(), serde_json::from_slice(&body).unwrap_or_default())
}

async fn get(node: &Router, path: &str) -> (u16, Value) {
    call(node, &format!("GET {path}"), Value::Null).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_user_is_added_read_changed_and_deleted_across_nodes() {
    let (database, redis) = (Database::start().await, Server::start());
    let account = format!("service@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'");
    database.run(&format!("DROP TABLE users; CREATE USER {account}")).await;
    database.run("GRANT ALL ON app.* TO service@'127.0.0.1'").await;
    let addresses = Addresses {
        database: database.url().replace("follower", "service") + "?prefer_socket=false",
        binlog: database.url(),
        redis: redis.url(),
    };
    let services =
        [Service::start(&addresses).await.unwrap(), Service::start(&addresses).await.unwrap()];
    let [a, b] = &services.each_ref().map(Service::router);
    let shows = async |path: &str, answer: (u16, Value)| {
        for node in [a, b] {
            eventually(path, async || get(node, path).await == answer).await;
        }
    };
    let absent = || (404, Value::Null);

    for path in ["/users/x", "/users/01", "/users/-1", "/names/Ada", "/names/1"] {
        assert_eq!(get(a, path).await.0, 400, "{path}");
    }
    shows("/names/ada", absent()).await;
    let form = json!({"name": "ada", "password": "analytical"});
    let ada = json!({"id": 1, "name": "ada", "bio": ""});
    assert_eq!(call(a, "POST /users", form.clone()).await, (201, ada.clone()));
    assert_eq!(call(b, "POST /users", form).await.0, 409);
    assert_eq!(call(a, "POST /users", json!({"name": "bob", "password": "short"})).await.0, 422);
    for path in ["/users/1", "/names/ada", "/users/1?name=ada"] {
        shows(path, (200, ada.clone())).await;
    }
    shows("/users/1?name=bob", absent()).await;
    let stored: Vec<String> = database.rows("SELECT password_hash FROM users").await;
    assert!(stored[0].starts_with("$argon2id$") && !stored[0].contains("analytical"));

    let rename = |password| json!({"name": "countess", "bio": "poet", "password": password});
    assert_eq!(call(b, "PUT /users/1", rename("a wrong guess")).await.0, 403);
    let renamed = call(b, "PUT /users/1", rename("analytical")).await;
    assert_eq!(get(b, "/names/countess").await, renamed);
    shows("/users/1", renamed).await;
    shows("/names/ada", absent()).await;

    database.run("UPDATE users SET name = 'lovelace'").await;
    let from_console = json!({"id": 1, "name": "lovelace", "bio": "poet"});
    shows("/users/1", (200, from_console.clone())).await;
    shows("/names/lovelace", (200, from_console)).await;
    shows("/names/countess", absent()).await;

    assert_eq!(call(a, "DELETE /users/1", json!({"password": "analytical"})).await.0, 204);
    shows("/users/1", absent()).await;
    shows("/names/lovelace", absent()).await;
    for service in services {
        service.stop().await.unwrap();
    }
}
