//! A deadline belongs to its caller, not to the load that it shares.

use std::time::Duration;

use tokio::time::advance;
use tonic::{Code, Request};

use crate::{origin::Origin, rig::*, users::GetUser, wire};

fn within(timeout: Duration) -> Request<GetUser> {
    let mut request = Request::new(GetUser { id: 7 });
    request.set_timeout(timeout);
    request
}

#[tokio::test]
async fn a_waiter_gets_its_answer_although_the_first_callers_deadline_passed() {
    let _frozen = freeze_time();
    for side in SIDES {
        let origin = Origin::with_users([7]);
        origin.hold();
        let rig = Rig::new(side, &preset(), &origin);
        let hasty = rig.spawn(within(Duration::from_millis(10)));
        origin.has_seen(1).await;
        let patient = rig.spawn(within(Duration::from_secs(5)));
        rig.has_taken(2).await;

        advance(Duration::from_millis(50)).await;
        // A bare `Channel` and tonic's server keep the deadline too, and call it CANCELLED.
        let code = if side == Side::Client { Code::DeadlineExceeded } else { Code::Cancelled };
        let hasty = hasty.await.unwrap();
        assert!(hasty == Err(code) || hasty == Err(Code::DeadlineExceeded), "{side:?}: {hasty:?}");
        origin.release();
        assert_eq!(patient.await.unwrap(), named("v1"));
        assert_eq!(origin.reads(), 1);
        assert!(!origin.last_metadata().contains_key("grpc-timeout"));
    }
}

#[tokio::test]
async fn a_waiters_own_deadline_ends_only_its_wait() {
    let _frozen = freeze_time();
    let origin = Origin::with_users([7]);
    origin.hold();
    let rig = Rig::new(Side::Client, &preset(), &origin);
    let first = rig.spawn(GetUser { id: 7 });
    origin.has_seen(1).await;
    let hasty = rig.spawn(within(Duration::from_millis(10)));
    rig.has_taken(2).await;

    advance(Duration::from_millis(50)).await;
    assert_eq!(hasty.await.unwrap(), Err(Code::DeadlineExceeded));
    origin.release();
    assert_eq!(first.await.unwrap(), named("v1"));
}

#[tokio::test]
async fn odd_deadlines_neither_panic_nor_fail_the_call() {
    let _frozen = freeze_time();
    for timeout in ["", "S", "5", "5x", "-1S", "99999999H", "999999999n", "1 S"] {
        let rig = Rig::new(Side::Client, &preset(), &Origin::with_users([7]));
        let request =
            wire::request(GET, &[("grpc-timeout", timeout)], wire::whole(&wire::frame(&[8, 7])));
        assert_eq!(wire::send(&rig.link, request).await.trailers.unwrap()["grpc-status"], "0");
    }
}
