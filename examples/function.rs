//! A plain async function behind a shield.

use std::{io, time::Duration};

use futures_util::future::try_join_all;
use tower_shield::ShieldedFn;

#[derive(Clone, Debug)]
struct User {
    name: String,
}

struct App {
    users: ShieldedFn<u64, User>,
}

#[tokio::main]
async fn main() -> Result<(), tower::BoxError> {
    let app = App { users: ShieldedFn::new(Duration::from_secs(300), find_user) };

    let found = try_join_all((0..1000).map(|_| app.users.call(1))).await?;
    println!(
        "{} callers got Ada",
        found.iter().flatten().filter(|user| user.name == "Ada").count()
    );

    app.users.shield().invalidate(1).await?; // after a write
    println!("{:?}", app.users.call(1).await?);
    println!("{:?}", app.users.call(2).await?);

    if let Err(error) = app.users.call(3).await {
        println!("{:?}", error.downcast_ref::<io::Error>().map(io::Error::kind));
    }
    Ok(())
}

async fn find_user(id: u64) -> io::Result<Option<User>> {
    println!("loading user {id}");
    tokio::time::sleep(Duration::from_millis(10)).await;
    match id {
        1 => Ok(Some(User { name: "Ada".into() })),
        2 => Ok(None),
        _ => Err(io::ErrorKind::TimedOut.into()),
    }
}
