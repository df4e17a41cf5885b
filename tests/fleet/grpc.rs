//! gRPC answers, whose status is in their trailers.

use tonic::Code;
use tonic_health::{
    ServingStatus,
    pb::{HealthCheckRequest, health_client::HealthClient},
    server::health_reporter,
};
use tower::Layer;
use tower_shield::{Outcome, Shield, ShieldLayer, grpc::Grpc};

use crate::{rig::*, servers::Server};

const CHECK: &str = "/grpc.health.v1.Health/Check";

#[tokio::test]
async fn found_and_absent_replies_are_shared_and_invalidated_by_message() {
    let (server, (reporter, origin)) = (Server::start(), health_reporter());
    let node = || Shield::builder(Grpc::new([CHECK])).redis(steady(open(&server.url()))).build();
    let (a, b) = (node(), node());
    soon(async { tokio::join!(a.joined(), b.joined()) }).await;
    age_the_epoch(&server);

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
