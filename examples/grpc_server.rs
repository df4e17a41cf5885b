//! A tonic server behind a shield. Run it, and then the `grpc_client` example or `grpcurl`:
//!
//! ```text
//! cargo run --features grpc --example grpc_server
//! grpcurl -v -plaintext -d '{"id": 1}' 127.0.0.1:50051 users.Users/Get
//! ```

mod users {
    include!("proto/users.rs");
}

use std::{env, time::Duration};

use tokio::sync::RwLock;
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};
use tower_shield::{KnownIds, Shield, ShieldLayer, grpc::Grpc};
use users::{
    GetUser, User,
    users_server::{Users, UsersServer},
};

const GET: &str = "/users.Users/Get";

#[tokio::main]
async fn main() -> Result<(), tower::BoxError> {
    let grpc = Grpc::new([GET])
        .invalidates("/users.Users/Update", GET, |user: User| GetUser { id: user.id })
        .creates("/users.Users/Create", GET, |user: User| GetUser { id: user.id });
    let shield = Shield::builder(grpc).build();

    let known = KnownIds::<u64>::new(1_000_000);
    known.load([1]);
    let layer = ShieldLayer::new(&shield, Duration::from_secs(300))
        .gate(&known, |request| Some(request.message::<GetUser>(GET)?.id));

    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(include_bytes!("proto/users.binpb"))
        .build_v1()?;

    let address = env::args().nth(1).unwrap_or("127.0.0.1:50051".into());
    let incoming = TcpIncoming::bind(address.parse()?)?.with_nodelay(Some(true));
    println!("listening on {}", incoming.local_addr()?);
    Server::builder()
        .layer(layer)
        .add_service(UsersServer::new(Table(RwLock::new(vec![User { id: 1, name: "Ada".into() }]))))
        .add_service(reflection)
        .serve_with_incoming(incoming)
        .await?;
    Ok(())
}

/// The origin, which knows nothing of the shield.
struct Table(RwLock<Vec<User>>);

#[tonic::async_trait]
impl Users for Table {
    async fn get(&self, request: Request<GetUser>) -> Result<Response<User>, Status> {
        let GetUser { id } = request.into_inner();
        println!("loading user {id}");
        let user = self.0.read().await.iter().find(|user| user.id == id).cloned();
        user.map(Response::new).ok_or_else(|| Status::not_found("no such user"))
    }

    async fn create(&self, request: Request<User>) -> Result<Response<User>, Status> {
        let mut users = self.0.write().await;
        let user = User { id: users.len() as u64 + 1, ..request.into_inner() };
        users.push(user.clone());
        Ok(Response::new(user))
    }

    async fn update(&self, request: Request<User>) -> Result<Response<User>, Status> {
        let mut users = self.0.write().await;
        let user = users.iter_mut().find(|user| user.id == request.get_ref().id);
        let user = user.ok_or_else(|| Status::not_found("no such user"))?;
        *user = request.into_inner();
        Ok(Response::new(user.clone()))
    }
}
