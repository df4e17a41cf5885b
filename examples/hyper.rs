//! A plain hyper server, and a hyper-util client that treats it as someone else's API.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty, Full};
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use tokio::net::TcpListener;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_shield::{Limit, Shield, ShieldLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(serve(listener));

    // Ten calls a second. Further ones queue for up to 2 s, and a `Retry-After` holds them all.
    let quota =
        Limit::new(10, Duration::from_secs(1)).queue(Duration::from_secs(2)).honour_retry_after();
    let client = ShieldLayer::new(&Shield::http(), Duration::from_secs(60))
        .limit(&quota)
        .layer(Client::builder(TokioExecutor::new()).build_http());

    for _ in 0..2 {
        let request = Request::get(format!("http://{address}/rates")).body(Empty::<Bytes>::new())?;
        let (head, body) = client.clone().oneshot(request).await?.into_parts();
        let statuses: Vec<_> = head.headers.get_all("cache-status").iter().collect();
        println!("{:?} {statuses:?}", body.collect().await?.to_bytes());
    }
    Ok(())
}

async fn serve(listener: TcpListener) -> std::io::Result<()> {
    // Made once, so that all connections share it.
    let service =
        ShieldLayer::new(&Shield::http(), Duration::from_secs(300)).layer(service_fn(rates));
    loop {
        let (socket, _) = listener.accept().await?;
        let service = TowerToHyperService::new(service.clone());
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn rates(_: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    Ok(Response::new(Full::from("EUR 1.08")))
}
