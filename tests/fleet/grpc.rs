//! gRPC answers, whose status is in their trailers.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use tonic::{Code, body::Body};
use tonic_health::{
    ServingStatus,
    pb::{HealthCheckRequest, health_client::HealthClient},
    server::health_reporter,
};
use tower::{Layer, ServiceExt};
use tower_shield::{Outcome, Shield, ShieldLayer, grpc::Grpc};

use crate::{rig::*, servers::Server};

const CHECK: &str = "/grpc.health.v1.Health/Check";

async fn pair(server: &Server) -> [Shield<Grpc>; 2] {
    let grpc = Grpc::new([CHECK]).message_type::<HealthCheckRequest>(CHECK);
    let nodes = [grpc.clone(), grpc]
        .map(|grpc| Shield::builder(grpc).redis(steady(open(&server.url()))).build());
    for node in &nodes {
        soon(node.joined()).await.unwrap();
    }
    age_the_epoch(server);
    nodes
}

#[tokio::test]
async fn found_and_absent_replies_are_shared_and_invalidated_by_message() {
    let (server, (reporter, origin)) = (Server::start(), health_reporter());
    let [a, b] = pair(&server).await;

    let about = |service: &str| HealthCheckRequest { service: service.to_owned() };
    let check = async |shield: &Shield<Grpc>, service| {
        let mut client = HealthClient::new(ShieldLayer::new(shield, TTL).layer(origin.clone()));
        let (reply, served) = soon(shield.observe(client.check(about(service)))).await;
        let reply = reply.map(|it| it.into_inner().status).map_err(|status| status.code());
        (reply, served.unwrap().outcome)
    };
    let (serving, not_serving) = (1, 2);

    reporter.set_service_status("users", ServingStatus::Serving).await;
    for service in ["users", "unknown"] {
        assert_eq!(check(&a, service).await.1, Outcome::Loaded);
    }
    assert_eq!(check(&b, "users").await, (Ok(serving), Outcome::Hit));
    assert_eq!(check(&b, "unknown").await, (Err(Code::NotFound), Outcome::Absent));

    reporter.set_service_status("users", ServingStatus::NotServing).await;
    soon(a.invalidate((CHECK, &about("users")))).await.unwrap();
    assert_eq!(check(&b, "users").await, (Ok(not_serving), Outcome::Loaded));
}

#[tokio::test]
async fn an_invalidation_covers_an_odd_encoding_on_a_node_that_never_invalidates() {
    const WITH_AN_UNKNOWN_FIELD: &[u8] = b"\0\0\0\0\x09\x0a\x05users\x78\x01";
    let (server, (reporter, origin)) = (Server::start(), health_reporter());
    let [writer, reader] = pair(&server).await;
    let service = ShieldLayer::new(&reader, TTL).layer(origin);
    let check = async || {
        let request = http::Request::post(CHECK).header("content-type", "application/grpc");
        let body = Body::new(Full::new(Bytes::from_static(WITH_AN_UNKNOWN_FIELD)));
        let call = service.clone().oneshot(request.body(body).unwrap());
        let (reply, served) = soon(reader.observe(call)).await;
        let frame = reply.unwrap().into_body().collect().await.unwrap().to_bytes();
        (frame[frame.len() - 1], served.unwrap().outcome)
    };

    for (status, number) in [(ServingStatus::Serving, 1), (ServingStatus::NotServing, 2)] {
        reporter.set_service_status("users", status).await;
        let users = HealthCheckRequest { service: "users".to_owned() };
        soon(writer.invalidate((CHECK, &users))).await.unwrap();
        assert_eq!(check().await, (number, Outcome::Loaded));
        assert_eq!(check().await, (number, Outcome::Hit));
    }
}

#[test]
#[should_panic = "add `.message_type::<TheRequest>(\"/grpc.health.v1.Health/Check\")`"]
fn a_method_whose_message_type_is_not_declared_is_refused() {
    let _ = Shield::builder(Grpc::new([CHECK])).redis(open("redis://127.0.0.1:1"));
}
