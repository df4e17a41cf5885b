//! The same callers and the same origin, in the words of each protocol.

use std::convert::identity;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use tower::{BoxError, Layer, ServiceExt, util::BoxCloneSyncService};
use tower_shield::{Class, Http, Keyed, Outcome, Protocol, Tags, Target};

use crate::{
    history::{Kind, Seen},
    origin::LoadFailed,
    script::{Ask, Ending, Id, Manner, tag_of},
    stack::AnyLayer,
};

pub type Boxed<D> = BoxCloneSyncService<<D as Dialect>::Req, <D as Dialect>::Res, BoxError>;

pub trait Dialect: Sized + 'static {
    type P: Protocol;
    type Req: Clone + Send + 'static;
    type Res: Send + 'static;

    fn protocol() -> Self::P;
    fn target(id: Id) -> impl Target<Self::P>;
    fn id(head: <Self::P as Protocol>::Head<'_>) -> Option<Id>;
    fn fallback() -> <Self::P as Protocol>::Fallback;
    /// Leaves out what the protocol has no words for.
    fn sayable(ask: Ask) -> Ask;
    fn request(caller: usize, ask: Ask) -> Self::Req;
    fn read_request(request: &Self::Req) -> (usize, Ask);
    fn response(id: Id, seen: Seen, ending: Ending) -> Self::Res;
    fn read_response(response: &Self::Res) -> Seen;
    fn mark(response: Self::Res, mark: usize) -> Self::Res;
    /// Stacks layers with nothing between them, not even a box.
    fn adjoin(layers: &[AnyLayer<Self::P>], inner: Boxed<Self>) -> Boxed<Self>;

    fn read_result(result: &Result<Self::Res, BoxError>) -> Seen {
        result.as_ref().map_or_else(read_error, Self::read_response)
    }
}

fn read_error(error: &BoxError) -> Seen {
    let shared = error.downcast_ref::<tower_shield::Error>().and_then(|it| it.downcast_ref());
    let load = shared.or(error.downcast_ref()).map(|&LoadFailed(load)| load);
    Seen { load, ..Seen::of(Kind::Error) }
}

/// Each depth is a type of its own.
macro_rules! adjoin {
    ($layers:ident, $inner:ident, $erase:expr) => {{
        macro_rules! boxed {
            ($service:expr) => {
                BoxCloneSyncService::new($service.map_response($erase).map_err(BoxError::from))
            };
        }
        match $layers {
            [] => $inner,
            [a] => boxed!(a.layer($inner)),
            [a, b] => boxed!((a, b).layer($inner)),
            [a, b, c] => boxed!((a, b, c).layer($inner)),
            [a, b, c, d] => boxed!((a, b, c, d).layer($inner)),
            [outer @ .., a, b, c, d, e] => {
                Self::adjoin(outer, boxed!((a, b, c, d, e).layer($inner)))
            }
        }
    }};
}

pub struct Typed;

impl Dialect for Typed {
    type P = Keyed<Self::Req, Id, Seen>;
    type Req = (usize, Ask);
    type Res = Seen;

    fn protocol() -> Self::P {
        Keyed::new(|(_, ask): &Self::Req| ask.id)
            .absence(Seen::of(Kind::Absent), |seen| seen.kind == Kind::Absent)
            .classify(|seen| match seen.kind {
                Kind::Private => Class::Private,
                Kind::Failure => Class::Failure,
                _ => Class::Found,
            })
            .tags(|&id, _| Tags::from_iter([tag_of(id)]))
    }

    fn target(id: Id) -> impl Target<Self::P> {
        id
    }

    fn id((_, ask): &Self::Req) -> Option<Id> {
        Some(ask.id)
    }

    fn fallback() -> Seen {
        Seen::of(Kind::Fallback)
    }

    fn sayable(ask: Ask) -> Ask {
        let manner = if ask.manner == Manner::Observed { ask.manner } else { Manner::Read };
        Ask { manner, ..Ask::plain(ask.id) }
    }

    fn request(caller: usize, ask: Ask) -> Self::Req {
        (caller, ask)
    }

    fn read_request(request: &Self::Req) -> (usize, Ask) {
        *request
    }

    fn response(_: Id, seen: Seen, _: Ending) -> Seen {
        seen
    }

    fn read_response(response: &Seen) -> Seen {
        response.clone()
    }

    fn mark(mut response: Seen, mark: usize) -> Seen {
        response.marks.push(mark);
        response
    }

    fn adjoin(layers: &[AnyLayer<Self::P>], inner: Boxed<Self>) -> Boxed<Self> {
        adjoin!(layers, inner, identity)
    }
}

pub struct Web;

const STATUSES: [(Kind, u16); 5] = [
    (Kind::Found, 200),
    (Kind::Fallback, 203),
    (Kind::Private, 302),
    (Kind::Absent, 404),
    (Kind::Failure, 500),
];

fn numbers(headers: &HeaderMap, name: &str) -> Vec<usize> {
    headers.get_all(name).iter().map(|it| it.to_str().unwrap().parse().unwrap()).collect()
}

impl Dialect for Web {
    type P = Http;
    type Req = Request<String>;
    type Res = Response<Body>;

    fn protocol() -> Http {
        Http::new()
    }

    fn target(id: Id) -> impl Target<Http> {
        format!("/items/{id}")
    }

    fn id(head: tower_shield::Head<'_>) -> Option<Id> {
        head.uri().path().strip_prefix("/items/")?.parse().ok()
    }

    fn fallback() -> Response<Bytes> {
        Response::builder().status(203).body(Bytes::new()).unwrap()
    }

    fn sayable(ask: Ask) -> Ask {
        ask
    }

    fn request(caller: usize, ask: Ask) -> Self::Req {
        let request = Request::builder()
            .uri(format!("/items/{}", ask.id))
            .header("x-tenant", u16::from(ask.tenant))
            .header("user-agent", u16::from(ask.agent))
            .extension((caller, ask));
        let request = match ask.manner {
            Manner::Read | Manner::Observed => request,
            Manner::SignedIn => request.header("authorization", "Bearer same"),
            Manner::Write => request.method("PUT"),
        };
        request.body(String::new()).unwrap()
    }

    fn read_request(request: &Self::Req) -> (usize, Ask) {
        *request.extensions().get().unwrap()
    }

    fn response(id: Id, seen: Seen, ending: Ending) -> Self::Res {
        let (_, status) = STATUSES.into_iter().find(|(kind, _)| *kind == seen.kind).unwrap();
        let response = Response::builder()
            .status(status)
            .header("x-load", seen.load.unwrap())
            .header("vary", if ending == Ending::AnswerByAgent { "user-agent" } else { "x-tenant" })
            .extension(Tags::from_iter([tag_of(id)]));
        response.body("an item".into()).unwrap()
    }

    fn read_response(response: &Self::Res) -> Seen {
        let (status, headers) = (response.status(), response.headers());
        let notes: Vec<_> = headers.get_all("cache-status").iter().collect();
        Seen {
            kind: STATUSES.iter().find(|(_, it)| status == *it).map_or(Kind::Error, |it| it.0),
            load: numbers(headers, "x-load").pop(),
            marks: numbers(headers, "x-mark"),
            outcome: notes.last().is_some_and(|it| *it == "shield; hit").then_some(Outcome::Hit),
        }
    }

    fn mark(mut response: Self::Res, mark: usize) -> Self::Res {
        response.headers_mut().append("x-mark", mark.into());
        response
    }

    fn adjoin(layers: &[AnyLayer<Http>], inner: Boxed<Self>) -> Boxed<Self> {
        adjoin!(layers, inner, |response: Response<_>| response.map(Body::new))
    }
}
