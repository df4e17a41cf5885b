//! Which answers are shared, and with whom.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::advance;
use tonic::{Code, Request, Status, codec::CompressionEncoding::Gzip, transport::Channel};
use tower::{Layer, ServiceBuilder};
use tower_shield::{
    BloomGateLayer, CoalesceLayer, JitterTtlLayer, KnownIds, Limit, NegativeCacheLayer,
    RateLimitFallbackLayer, ShieldLayer, grpc::Fallback,
};

use crate::{
    origin::Origin,
    rig::*,
    users::{GetUser, User, users_client::UsersClient, users_server::UsersServer},
};

fn with(name: &'static str, value: &str) -> Request<GetUser> {
    let mut request = Request::new(GetUser { id: 7 });
    request.metadata_mut().insert(name, value.parse().unwrap());
    request
}

#[tokio::test]
async fn found_and_absent_are_kept_and_no_other_status_is() {
    let _frozen = freeze_time();
    for side in SIDES {
        for code in (0..=16).map(Code::from_i32) {
            let origin = Origin::with_users([7]);
            let failure = Some(code).filter(|code| *code != Code::Ok);
            origin.fail_with(failure);
            let rig = Rig::new(side, &preset(), &origin);
            assert_eq!(rig.get(7).await.err(), failure);
            origin.fail_with(None);
            assert_eq!(rig.get(7).await.err(), failure.filter(|code| *code == Code::NotFound));
            let is_kept = matches!(code, Code::Ok | Code::NotFound);
            assert_eq!(origin.reads(), if is_kept { 1 } else { 2 }, "{side:?}, {code:?}");
        }
    }
}

#[tokio::test]
async fn a_private_status_is_not_shared_with_waiters() {
    let _frozen = freeze_time();
    let origin = Origin::with_users([7]);
    origin.fail_with(Code::PermissionDenied);
    origin.hold();
    let rig = Rig::new(Side::Server, &preset(), &origin);
    let callers = [(); 5].map(|()| rig.spawn(GetUser { id: 7 }));
    rig.has_taken(5).await;
    origin.release();
    join_all(callers).await;
    assert_eq!(origin.reads(), 5);
}

#[tokio::test]
async fn credentials_and_unknown_metadata_count_and_harmless_metadata_does_not() {
    let _frozen = freeze_time();
    for side in SIDES {
        for (name, loads) in [
            ("authorization", 2),
            ("cookie", 2),
            ("x-tenant", 2),
            ("cache-control", 2),
            ("x-request-id", 1),
            ("grpc-timeout", 1),
        ] {
            let origin = Origin::with_users([7]);
            let rig = Rig::new(side, &preset(), &origin);
            for value in ["5S", "6S", "5S"] {
                assert_eq!(rig.ask(with(name, value)).await, named("v1"));
            }
            assert_eq!(origin.reads(), loads, "{side:?}, {name}");
        }
    }
}

#[tokio::test]
async fn a_partition_stands_in_for_credentials_and_a_call_without_one_bypasses() {
    #[derive(Clone)]
    struct Subject(&'static str);

    let origin = Origin::with_users([7]);
    let shield = shield().partitioned(|request| Some(request.extensions().get::<Subject>()?.0));
    let rig = Rig::new(Side::Client, &ShieldLayer::new(&shield, TTL), &origin);
    let (ada, bob) = (Some(Subject("ada")), Some(Subject("bob")));
    for (turn, (subject, reads)) in
        [(&ada, 1), (&ada, 1), (&bob, 2), (&None, 3), (&None, 4)].iter().enumerate()
    {
        let mut request = with("authorization", &format!("token {turn}"));
        if let Some(subject) = subject {
            request.extensions_mut().insert(subject.clone());
        }
        assert_eq!(rig.ask(request).await, named("v1"));
        assert_eq!(origin.reads(), *reads);
    }
}

#[tokio::test]
async fn compressed_calls_hit_and_only_those_who_accept_gzip_get_it() {
    let _frozen = freeze_time();
    for side in SIDES {
        let origin = Origin::with_users([7]);
        let rig = Rig::new(side, &gated(7..=7), &origin);
        let mut zipping = rig.client().send_compressed(Gzip).accept_compressed(Gzip);
        for _ in 0..2 {
            let response = zipping.get(GetUser { id: 7 }).await.unwrap();
            assert_eq!(response.metadata().get("grpc-encoding").unwrap(), "gzip");
            assert_eq!(response.into_inner().name, "v1");
            assert_eq!(rig.get(7).await, named("v1"));
        }
        assert_eq!(zipping.get(GetUser { id: 8 }).await.unwrap_err().code(), Code::NotFound);
        assert_eq!(origin.reads(), 2, "{side:?}");
    }
}

#[tokio::test]
async fn a_fallback_answers_with_a_message_or_a_status_and_is_not_kept() {
    let _frozen = freeze_time();
    for side in SIDES {
        let layer = preset().fallback(|request| match request.message(GET)? {
            GetUser { id: 7 } => Some(Fallback::message(&User { id: 7, name: "guest".into() })),
            GetUser { id: 8 } => Some(Fallback::status(Status::aborted("später"))),
            GetUser { .. } => None,
        });
        let origin = Origin::with_users([7]);
        origin.fail_with(Code::Internal);
        let rig = Rig::new(side, &layer, &origin);
        assert_eq!(rig.get(7).await, named("guest"));
        let status = rig.client().get(GetUser { id: 8 }).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (Code::Aborted, "später"));
        assert_eq!(rig.get(9).await, Err(Code::Internal));
        origin.fail_with(None);
        assert_eq!(rig.get(7).await, named("v1"));
    }
}

#[tokio::test]
async fn a_validator_refuses_with_invalid_argument() {
    let layer =
        preset().validate(|request| request.message::<GetUser>(GET).is_none_or(|it| it.id > 0));
    let origin = Origin::with_users([7]);
    let rig = Rig::new(Side::Client, &layer, &origin);
    assert_eq!(rig.get(0).await, Err(Code::InvalidArgument));
    assert_eq!(rig.get(7).await, named("v1"));
    assert_eq!(origin.reads(), 1);
}

#[tokio::test]
async fn a_channel_serves_a_miss_a_hit_and_a_refresh() {
    let _frozen = freeze_time();
    let (origin, shield) = (Origin::with_users([7]), shield());
    let rig =
        Rig::new(Side::Client, &ShieldLayer::new(&shield, tower_shield::Ttl::fixed(TTL)), &origin);
    assert_eq!(rig.get(7).await, named("v1"));
    origin.set(7, "v2");
    assert_eq!(rig.get(7).await, named("v1"));
    advance(TTL - Duration::from_secs(1)).await;
    assert_eq!(rig.get(7).await, named("v1"));
    shield.idle().await;
    assert_eq!(rig.get(7).await, named("v2"));
    assert_eq!(origin.reads(), 2);
}

#[tokio::test]
async fn a_connection_error_is_a_failure_and_never_absence() {
    let refusing = tower::service_fn(|_| async {
        Err::<hyper_util::rt::TokioIo<tokio::net::TcpStream>, _>(std::io::Error::other("no route"))
    });
    let channel = Channel::from_static("http://127.0.0.1").connect_with_connector_lazy(refusing);
    let shield = shield();
    let mut client = UsersClient::new(ShieldLayer::new(&shield, TTL).layer(channel));
    for _ in 0..2 {
        assert_eq!(client.get(GetUser { id: 7 }).await.unwrap_err().code(), Code::Unavailable);
    }
    assert_eq!(shield.stats().entries, 0);
}

#[tokio::test]
async fn unlisted_methods_count_against_the_limit() {
    let _frozen = freeze_time();
    let layer =
        ShieldLayer::new(&tower_shield::Shield::grpc([GET]), TTL).limit(&Limit::new(2, TTL));
    let rig = Rig::new(Side::Server, &layer, &Origin::default());
    assert_eq!(rig.update(1, "a").await, Ok(()));
    assert_eq!(rig.update(1, "b").await, Ok(()));
    let refusal = rig.client().update(User::default()).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert_eq!(refusal.metadata().get("grpc-retry-pushback-ms").unwrap(), "50000");
}

#[tokio::test]
async fn the_five_layers_stack_by_hand() {
    let (shield, origin, known) = (shield(), Origin::with_users([7]), KnownIds::<u64>::new(100));
    known.load([7, 8]);
    let stack = ServiceBuilder::new()
        .layer(BloomGateLayer::new(&shield, &known, |it| Some(it.message::<GetUser>(GET)?.id)))
        .layer(JitterTtlLayer::new(&shield, TTL))
        .layer(NegativeCacheLayer::new(&shield, TTL))
        .layer(CoalesceLayer::new(&shield))
        .layer(RateLimitFallbackLayer::new(&shield, 100, TTL))
        .service(UsersServer::new(origin.clone()));
    let mut client = UsersClient::new(stack);
    for _ in 0..2 {
        assert_eq!(client.get(GetUser { id: 7 }).await.unwrap().into_inner().name, "v1");
        for id in [8, 9] {
            assert_eq!(client.get(GetUser { id }).await.unwrap_err().code(), Code::NotFound);
        }
    }
    assert_eq!(origin.reads(), 2);
    client.update(User { id: 7, name: "v2".into() }).await.unwrap();
    assert_eq!(client.get(GetUser { id: 7 }).await.unwrap().into_inner().name, "v2");
    let id = client.create(User::default()).await.unwrap().into_inner().id;
    assert_eq!(client.get(GetUser { id }).await.unwrap().into_inner().id, 8);
}

#[tokio::test]
async fn a_layer_further_out_does_not_keep_a_partitions_answer() {
    let (origin, shield) = (Origin::with_users([7]), shield());
    let partitioned = shield.partitioned(|request| request.extensions().get::<&str>().copied());
    let stack = ServiceBuilder::new()
        .layer(ShieldLayer::new(&shield, TTL))
        .layer(ShieldLayer::new(&partitioned, TTL))
        .service(UsersServer::new(origin.clone()));
    let mut client = UsersClient::new(stack);
    for (subject, reads) in [("ada", 1), ("bob", 2), ("ada", 2)] {
        let mut request = Request::new(GetUser { id: 7 });
        request.extensions_mut().insert(subject);
        client.get(request).await.unwrap();
        assert_eq!(origin.reads(), reads, "{subject}");
    }
}
