//! Code that must not compile. Each marked comment holds words of the next line's error.

use std::{convert::Infallible, future::ready, io, time::Duration};

use axum::{Router, routing::get};
use http::{Request, Response};
use tower::{Layer, Service, ServiceBuilder, service_fn};
use tower_shield::{Shield, ShieldLayer, ShieldedFn};

const TTL: Duration = Duration::from_secs(1);

struct NotClone;

fn serve<Req>(_: impl Service<Req>, _: Req) {}

fn an_inner_service_that_is_not_clone() {
    let layer = ShieldLayer::new(&Shield::http(), TTL);
    //~ derive `Clone`, or put `tower::buffer::BufferLayer`
    layer.layer(NotClone);
}

fn the_same_in_a_service_builder() {
    let layer = ShieldLayer::new(&Shield::http(), TTL);
    //~ derive `Clone`, or put `tower::buffer::BufferLayer`
    ServiceBuilder::new().layer(layer).service(NotClone);
}

fn a_response_that_is_not_clone() {
    let origin = service_fn(|_: u64| ready(Ok::<_, Infallible>(NotClone)));
    //~ `Arc`
    serve(ShieldLayer::new(&Shield::keyed(|id: &u64| *id), TTL).layer(origin), 7);
}

fn the_same_from_a_function() {
    //~ derive `Clone`, or return it in an `Arc`
    ShieldedFn::new(TTL, |_: u64| ready(io::Result::Ok(Some(NotClone))));
}

fn a_key_that_cannot_be_hashed() {
    //~ a key must be `Hash + Eq + Clone
    let _: Shield<tower_shield::Keyed<f64, f64, ()>> = Shield::keyed(|price: &f64| *price);
}

fn a_response_body_that_is_not_a_body() {
    let origin = service_fn(|_: Request<String>| ready(Ok::<_, Infallible>(Response::new(7))));
    let service = ShieldLayer::new(&Shield::http(), TTL).layer(origin);
    //~ the response must be `http::Response<B>`
    serve(service, Request::new(String::new()));
}

fn a_request_body_that_is_not_tonics() {
    let layer = ShieldLayer::new(&Shield::grpc(["/a.B/C"]), TTL);
    //~ takes `http::Request<tonic::body::Body>`
    let _: Router = Router::new().route("/", get("")).layer(layer);
}

async fn a_message_without_its_method() {
    //~ gRPC takes `(method, &message)`
    Shield::grpc(["/a.B/C"]).invalidate("/a.B/C").await;
}

fn a_grpc_response_that_is_a_message_and_not_a_body() {
    let origin = service_fn(|_| ready(Ok::<_, Infallible>(Response::new(7))));
    let service = ShieldLayer::new(&Shield::grpc(["/a.B/C"]), TTL).layer(origin);
    //~ the response must be `http::Response<B>`
    serve(service, Request::new(tonic::body::Body::empty()));
}
