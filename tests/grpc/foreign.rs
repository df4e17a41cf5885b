//! Services that were written with no shield in mind.

use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;
use tonic_health::{
    ServingStatus::{NotServing, Serving},
    pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient},
    server::health_reporter,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};
use tower_shield::{Shield, ShieldLayer};

use crate::rig::*;

const CHECK: &str = "/grpc.health.v1.Health/Check";
const WATCH: &str = "/grpc.health.v1.Health/Watch";
const REFLECT: &str = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";

fn about(service: &str) -> HealthCheckRequest {
    HealthCheckRequest { service: service.into() }
}

#[tokio::test]
async fn a_health_check_is_cached_and_not_found_is_remembered() {
    let _frozen = freeze_time();
    for side in SIDES {
        let (shield, (reporter, health)) = (Shield::grpc([CHECK]), health_reporter());
        let mut client =
            HealthClient::new(Rig::of(side, &ShieldLayer::new(&shield, TTL), health).link);
        let mut check = async |service| {
            let response = client.check(about(service)).await;
            response.map(|it| it.into_inner().status()).map_err(|status| status.code())
        };
        reporter.set_service_status("old", Serving).await;
        for _ in 0..2 {
            assert_eq!(check("old").await, Ok(ServingStatus::Serving));
            assert_eq!(check("new").await, Err(Code::NotFound));
            reporter.set_service_status("old", NotServing).await;
            reporter.set_service_status("new", Serving).await;
        }
        shield.invalidate((CHECK, &about("new"))).await.unwrap();
        assert_eq!(check("new").await, Ok(ServingStatus::Serving));
        assert_eq!(check("old").await, Ok(ServingStatus::Serving));
    }
}

#[tokio::test]
async fn a_health_watch_streams_even_if_it_is_listed_by_mistake() {
    for (side, listed) in SIDES.into_iter().flat_map(|side| [(side, CHECK), (side, WATCH)]) {
        let (reporter, health) = health_reporter();
        let rig = Rig::of(side, &ShieldLayer::new(&Shield::grpc([listed]), TTL), health);
        let mut updates = HealthClient::new(rig.link).watch(about("")).await.unwrap().into_inner();
        assert_eq!(updates.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
        reporter.set_service_status("", NotServing).await;
        assert_eq!(updates.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    }
}

#[tokio::test]
async fn reflection_converses_even_if_it_is_listed_by_mistake() {
    for (side, listed) in SIDES.into_iter().flat_map(|side| [(side, CHECK), (side, REFLECT)]) {
        let reflection = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .build_v1()
            .unwrap();
        let rig = Rig::of(side, &ShieldLayer::new(&Shield::grpc([listed]), TTL), reflection);
        let (questions, asked) = mpsc::unbounded_channel();
        let mut client = ServerReflectionClient::new(rig.link);
        let answers = client.server_reflection_info(UnboundedReceiverStream::new(asked));
        let mut answers = answers.await.unwrap().into_inner();
        for _ in 0..2 {
            let message_request = Some(MessageRequest::ListServices(String::new()));
            questions
                .send(ServerReflectionRequest { host: String::new(), message_request })
                .unwrap();
            let answer = answers.message().await.unwrap().unwrap().message_response;
            let Some(MessageResponse::ListServicesResponse(list)) = answer else {
                panic!("{answer:?}")
            };
            assert!(list.service.iter().any(|service| service.name == "grpc.health.v1.Health"));
        }
    }
}
