//! Writes through the layer, and invalidation by message.

use std::{assert_matches, collections::HashMap, future::ready};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use prost::Message;
use tonic::{Code, codec::CompressionEncoding::Gzip};
use tower::Layer;
use tower_shield::{InvalidateError, KnownIds, Shield, ShieldLayer, grpc::Grpc};

use crate::{
    origin::Origin,
    rig::*,
    users::{GetUser, User},
    wire::{self, flagged, frame, gzip},
};

async fn name_for(rig: &Rig, frame: &[u8]) -> String {
    let request = wire::request(GET, &[("grpc-encoding", "gzip")], wire::whole(frame));
    User::decode(&wire::send(&rig.link, request).await.body[5..]).unwrap().name
}

#[tokio::test]
async fn invalidation_covers_every_encoding_of_a_message_and_no_other_message() {
    let _frozen = freeze_time();
    let encodings = [
        frame(&[0x08, 7]),
        frame(&[0x08, 0x87, 0]),          // a padded varint
        frame(&[0x08, 9, 0x08, 7]),       // sent twice: the last wins
        frame(&[0x7a, 1, b'x', 0x08, 7]), // a field from a newer schema
        flagged(1, &gzip(&[0x08, 7])),
        flagged(1, &gzip(&[0x08, 7, 0x78, 1])),
    ];
    for side in SIDES {
        for shield in [Shield::grpc([GET]), shield()] {
            let origin = Origin::with_users([7, 8]);
            let rig = Rig::new(side, &ShieldLayer::new(&shield, TTL), &origin);
            assert_eq!(rig.get(8).await, named("v1"));
            for (round, (version, next)) in
                [("v1", "v2"), ("v2", "v3"), ("v3", "v4")].iter().enumerate()
            {
                for encoding in encodings.iter().chain(&encodings) {
                    assert_eq!(name_for(&rig, encoding).await, *version, "{side:?}, {encoding:?}");
                }
                assert_eq!(rig.get(8).await, named("v1"));
                assert_eq!(origin.reads(), 1 + (round + 1) * encodings.len());
                origin.set(7, next);
                shield.invalidate((GET, &GetUser { id: 7 })).await.unwrap();
            }
        }
    }
}

#[tokio::test]
async fn the_order_of_a_map_does_not_matter() {
    #[derive(Message)]
    struct WithHints {
        #[prost(uint64, tag = "1")]
        id: u64,
        #[prost(map = "string, uint32", tag = "2")]
        hints: HashMap<String, u32>,
    }
    let message = || WithHints { id: 7, hints: (0..20).map(|n| (n.to_string(), n)).collect() };

    let (shield, origin) = (Shield::grpc([GET]), Origin::default());
    let rig = Rig::new(Side::Client, &ShieldLayer::new(&shield, TTL), &origin);
    let sent = frame(&message().encode_to_vec());
    for version in ["v1", "v2", "v3"] {
        origin.set(7, version);
        shield.invalidate((GET, &message())).await.unwrap();
        assert_eq!(name_for(&rig, &sent).await, version);
    }
}

#[tokio::test]
async fn an_alias_makes_several_messages_one_resource() {
    let grpc = Grpc::new([GET]).alias(GET, |get: GetUser| GetUser { id: get.id % 100 });
    let (shield, origin) = (Shield::builder(grpc).build(), Origin::with_users([107]));
    let rig = Rig::new(Side::Client, &ShieldLayer::new(&shield, TTL), &origin);
    assert_eq!(rig.get(107).await, named("v1"));
    assert_eq!(rig.get(7).await, Err(Code::NotFound));
    origin.set(107, "v2");
    shield.invalidate((GET, &GetUser { id: 7 })).await.unwrap();
    assert_eq!(rig.get(107).await, named("v2"));
}

#[tokio::test]
async fn a_write_invalidates_its_read_whether_plain_compressed_or_large() {
    let _frozen = freeze_time();
    for side in SIDES {
        let origin = Origin::with_users([7, 8]);
        let rig = Rig::new(side, &preset(), &origin);
        assert_eq!((rig.get(7).await, rig.get(8).await), (named("v1"), named("v1")));
        let writes =
            [(rig.client(), 1), (rig.client().send_compressed(Gzip), 2), (rig.client(), 100_000)];
        for (mut client, length) in writes {
            let name = "x".repeat(length);
            client.update(User { id: 7, name: name.clone() }).await.unwrap();
            assert_eq!((rig.get(7).await, rig.get(8).await), (Ok(name), named("v1")));
        }
        assert_eq!(origin.reads(), 2 + 3, "{side:?}");
    }
}

#[tokio::test]
async fn a_rejected_write_invalidates_nothing_and_a_failed_one_does() {
    let origin = Origin::with_users([7]);
    let rig = Rig::new(Side::Client, &preset(), &origin);
    assert_eq!(rig.get(7).await, named("v1"));
    origin.set(7, "v2");
    for (code, version) in [(Code::PermissionDenied, "v1"), (Code::Internal, "v2")] {
        origin.fail_with(code);
        assert_eq!(rig.update(7, "v3").await, Err(code));
        origin.fail_with(None);
        assert_eq!(rig.get(7).await, named(version));
    }
}

#[tokio::test]
async fn writes_tell_the_gate_of_new_ids() {
    let _frozen = freeze_time();
    for side in SIDES {
        let rig = Rig::new(side, &gated(1..=1), &Origin::with_users([1]));
        assert_eq!(
            (rig.get(2).await, rig.get(9).await),
            (Err(Code::NotFound), Err(Code::NotFound))
        );
        let mut client = rig.client().accept_compressed(Gzip);
        client.create(User { id: 0, name: "created".into() }).await.unwrap();
        rig.update(9, "upserted").await.unwrap();
        assert_eq!((rig.get(2).await, rig.get(9).await), (named("created"), named("upserted")));
    }
}

#[tokio::test]
async fn a_load_held_across_a_write_is_stored_nowhere() {
    let _frozen = freeze_time();
    for side in SIDES {
        let origin = Origin::with_users([7]);
        let rig = Rig::new(side, &preset(), &origin);
        origin.hold();
        let early = rig.spawn(GetUser { id: 7 });
        origin.has_seen(1).await;
        rig.update(7, "v2").await.unwrap();
        let late = rig.spawn(GetUser { id: 7 });
        origin.has_seen(2).await;
        origin.release();
        assert_eq!((early.await.unwrap(), late.await.unwrap()), (named("v1"), named("v2")));
        assert_eq!(rig.get(7).await, named("v2"));
    }
}

#[tokio::test]
async fn a_whole_method_is_invalidated_by_its_name_a_tag_or_a_write() {
    let _frozen = freeze_time();
    let shield = Shield::builder(Grpc::new([GET]).invalidates_all(UPDATE, GET)).build();
    let origin = Origin::with_users([7]);
    let rig = Rig::new(Side::Server, &ShieldLayer::new(&shield, TTL), &origin);
    assert_eq!(rig.get(7).await, named("v1"));
    for tag in [GET, "users"] {
        origin.set(7, tag);
        shield.invalidate_tag(tag).await.unwrap();
        assert_eq!(rig.get(7).await, named(tag));
    }
    origin.set(7, "v2");
    rig.update(8, "another user").await.unwrap();
    assert_eq!(rig.get(7).await, named("v2"));
}

#[tokio::test]
async fn a_write_that_cannot_be_read_invalidates_the_whole_method() {
    let origin = Origin::with_users([7]);
    let rig = Rig::new(Side::Client, &preset(), &origin);
    assert_eq!(rig.get(7).await, named("v1"));
    // tonic takes any content type for protobuf.
    let write = frame(&User { id: 7, name: "v2".into() }.encode_to_vec());
    let odd = [("content-type", "application/grpc+odd")];
    wire::send(&rig.link, wire::request(UPDATE, &odd, wire::whole(&write))).await;
    assert_eq!(rig.get(7).await, named("v2"));
}

#[tokio::test]
async fn a_target_on_a_method_that_is_not_cached_is_an_error() {
    for method in ["/users.Users/Gte", UPDATE] {
        let error = shield().invalidate((method, &GetUser { id: 7 })).await.unwrap_err();
        assert_matches!(error, InvalidateError::BadTarget { target, .. } if target == method);
    }
}

#[test]
#[should_panic = "`method` must look like `/package.Service/Method`"]
fn a_misshapen_method_name_is_refused() {
    Shield::grpc(["users.Users/Get"]);
}

#[test]
#[should_panic = "`read` must be listed"]
fn a_write_cannot_invalidate_an_unlisted_method() {
    let _ = Grpc::new([GET]).invalidates_all(UPDATE, CREATE);
}

#[test]
#[should_panic = "`write` must not be cached"]
fn a_cached_method_cannot_be_a_write() {
    let _ = Grpc::new([GET, UPDATE]).invalidates_all(UPDATE, GET);
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_ends_come_late_still_tells_the_gate() {
    let late = async |last: Option<Frame<Bytes>>| {
        tokio::time::sleep(TTL).await;
        last
    };
    let slowly = move |id, last| {
        let message = wire::data(&frame(&User { id, name: "new".into() }.encode_to_vec()));
        wire::body(stream::iter([message]).chain(stream::once(late(last)).filter_map(ready)))
    };
    let origin = tower::service_fn(move |_| async move {
        let trailers = Frame::trailers(wire::headers(&[("grpc-status", "0")]));
        Ok::<_, tonic::Status>(http::Response::new(slowly(2, Some(trailers))))
    });
    let known = KnownIds::<u64>::new(100).seed(1);
    known.load([1]);
    let layer = preset().gate(&known, |request| Some(request.message::<GetUser>(GET)?.id));
    let link = link(layer.layer(origin));
    for method in [CREATE, UPDATE] {
        wire::send(&link, wire::request(method, &[], slowly(3, None))).await;
    }
    assert_eq!([2, 3, 4].map(|id| known.may_contain(&id)), [true, true, false]);
}
