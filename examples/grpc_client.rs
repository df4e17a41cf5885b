//! A generated tonic client with a shield round its channel. Start the `grpc_server` example first.

mod users {
    include!("proto/users.rs");
}

use std::{env, time::Duration};

use tonic::transport::Channel;
use tower::Layer;
use tower_shield::{Shield, ShieldLayer, grpc::Grpc};
use users::{GetUser, User, users_client::UsersClient};

const GET: &str = "/users.Users/Get";

#[tokio::main]
async fn main() -> Result<(), tower::BoxError> {
    let grpc = Grpc::new([GET])
        .invalidates("/users.Users/Update", GET, |user: User| GetUser { id: user.id });
    let shield = Shield::builder(grpc).build();

    let address = env::args().nth(1).unwrap_or("127.0.0.1:50051".into());
    let channel = Channel::from_shared(format!("http://{address}"))?.connect().await?;
    let mut users =
        UsersClient::new(ShieldLayer::new(&shield, Duration::from_secs(60)).layer(channel));

    for name in ["Grace", "Edsger"] {
        users.update(User { id: 1, name: name.into() }).await?;
        for _ in 0..2 {
            let (user, served) = shield.observe(users.get(GetUser { id: 1 })).await;
            println!("{}: {}", user?.get_ref().name, served.map_or("", |it| it.outcome.label()));
        }
    }
    Ok(())
}
