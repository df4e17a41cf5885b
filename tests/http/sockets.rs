//! Over loopback sockets, in both versions of HTTP.

use std::{convert::Infallible, net::SocketAddr};

use axum::{
    Router,
    body::Body,
    extract::{Path, Request},
};
use futures_util::{future::join_all, stream};
use http::Version;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tower_shield::{Shield, ShieldLayer};

use crate::support::*;

const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

async fn serve(app: &App) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app.router.clone()).into_future());
    address
}

async fn get(server: SocketAddr, version: Version, host: &str, path: &str) -> Got {
    call(server, version, "GET", host, path).await
}

/// On a connection of its own, with the host where that version puts it.
async fn call(server: SocketAddr, version: Version, method: &str, host: &str, path: &str) -> Got {
    let socket = TokioIo::new(TcpStream::connect(server).await.unwrap());
    let response = if version == Version::HTTP_2 {
        let (mut sender, connection) =
            http2::handshake(TokioExecutor::new(), socket).await.unwrap();
        tokio::spawn(connection);
        sender.send_request(request(method, &format!("http://{host}{path}"), &[])).await
    } else {
        let (mut sender, connection) = http1::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        sender.send_request(request(method, path, &[("host", host)])).await
    };
    Got::read(response.unwrap()).await
}

#[tokio::test]
async fn a_proxied_chunked_response_arrives_whole_however_much_of_it_was_read() {
    let shield = Shield::http();
    let proxy = axum::routing::any(async |Path((size, _)): Path<(usize, String)>| {
        let chunks = ["a", "b"].map(|letter| Ok::<_, Infallible>(letter.repeat(size)));
        ([("transfer-encoding", "chunked")], Body::from_stream(stream::iter(chunks)))
    });
    let router =
        Router::new().route("/{size}/{caller}", proxy).layer(ShieldLayer::new(&shield, TTL));
    let server = serve(&App { shield, router, origin: Origin::default() }).await;
    for size in [1, 1 << 20] {
        for (caller, version) in VERSIONS.into_iter().enumerate() {
            for method in ["POST", "GET", "GET"] {
                let got = call(server, version, method, "a", &format!("/{size}/{caller}")).await;
                assert!(got.body == "a".repeat(size) + &"b".repeat(size), "{method} {size}");
            }
        }
    }
}

#[tokio::test]
async fn each_host_gets_its_own_answer() {
    let app = App::new(|request, _| {
        let host = request.uri.host().map_or_else(|| text(&request.headers, "host"), String::from);
        status(if host == "b.test" { 200 } else { 404 })
    });
    let server = serve(&app).await;
    for version in VERSIONS {
        for _miss_then_hit in 0..2 {
            assert_eq!(get(server, version, "a.test", "/x").await.status, 404);
            assert_eq!(get(server, version, "b.test", "/x").await.status, 200);
        }
        assert!(get(server, version, "B.test", "/x").await.is_hit());
    }
}

#[tokio::test]
async fn one_limit_holds_over_two_routes_and_fifty_connections() {
    let layer = ShieldLayer::new(&Shield::http(), TTL).rate_limit(5, secs(36_000));
    let mut app = App::with_headers(&[]);
    let route = axum::routing::get(async |_: Request| ());
    app.router = Router::new().route("/a", route.clone()).route("/b", route).layer(layer);
    let server = serve(&app).await;

    let all = join_all((0..50).map(async |caller| {
        let path = format!("/{}?{caller}", if caller < 25 { "a" } else { "b" });
        get(server, VERSIONS[caller % 2], "a.test", &path).await.status
    }))
    .await;
    assert_eq!([200, 429].map(|code| all.iter().filter(|&&it| it == code).count()), [5, 45]);
}

#[tokio::test]
async fn requests_with_no_host_or_with_raw_bytes_are_served_and_kept() {
    let server = serve(&App::with_headers(&[])).await;
    for wire in [&b"GET /a HTTP/1.0\r\n\r\n"[..], b"GET /%ff HTTP/1.0\r\nx-a: \xff\xfe\r\n\r\n"] {
        for expected in ["shield; fwd=miss", HIT] {
            let (mut socket, mut text) = (TcpStream::connect(server).await.unwrap(), String::new());
            socket.write_all(wire).await.unwrap();
            socket.read_to_string(&mut text).await.unwrap();
            assert!(text.starts_with("HTTP/1.0 200") && text.contains(expected), "{text}");
        }
    }
}
