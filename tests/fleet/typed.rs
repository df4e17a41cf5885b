//! Typed services, whose values go through serde.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::Semaphore;
use tower::{Layer, ServiceExt, service_fn};
use tower_shield::{Error, ErrorKind, Key, Keyed, Outcome, Shareable, Shield, ShieldLayer};

use crate::{rig::*, servers::Server};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    nickname: Option<String>,
    name: String,
}

type Id = (String, u64);
type Users<K, T> = Shield<Keyed<K, K, Option<T>>>;

async fn join<K, T>(server: &Server) -> Users<K, T>
where
    K: Key + Serialize,
    T: Shareable + Serialize + DeserializeOwned + PartialEq,
{
    let protocol = Keyed::new(K::clone).absence(None, Option::is_none);
    let shield = Shield::builder(protocol).redis(steady(open(&server.url()))).build();
    soon(shield.joined()).await.unwrap();
    age_the_epoch(server);
    shield
}

fn id(number: u64) -> Id {
    ("tenant".to_owned(), number)
}

/// Reads through the preset, from an origin that would answer with `at_the_origin`.
async fn read<K: Key, T: Shareable>(
    shield: &Users<K, T>,
    id: K,
    at_the_origin: Option<T>,
) -> (Option<T>, Outcome) {
    let origin = service_fn(move |_| std::future::ready(Ok::<_, Error>(at_the_origin.clone())));
    let call = ShieldLayer::new(shield, TTL).layer(origin).oneshot(id);
    let (answer, served) = soon(shield.observe(call)).await;
    (answer.unwrap(), served.unwrap().outcome)
}

#[tokio::test]
async fn found_and_absent_values_are_shared_and_invalidated_by_key() {
    let server = Server::start();
    let (a, b) = (join(&server).await, join(&server).await);
    let ada = Some(User { nickname: None, name: "Ada".to_owned() });
    read(&a, id(1), ada.clone()).await;
    read(&a, id(2), None).await;
    assert_eq!(read(&b, id(1), None).await, (ada.clone(), Outcome::Hit));
    assert_eq!(read(&b, id(2), ada.clone()).await, (None, Outcome::Absent));

    soon(a.invalidate(id(1))).await.unwrap();
    assert_eq!(read(&b, id(1), None).await, (None, Outcome::Loaded));
}

#[tokio::test]
async fn keys_that_serialize_alike_share_no_answer() {
    #[derive(Clone, PartialEq, Eq, Hash, Serialize)]
    #[serde(untagged)]
    enum Owner {
        User(u64),
        Team(u64),
        Filter(Option<Option<u64>>),
    }
    let server = Server::start();
    let (a, b) = (join(&server).await, join(&server).await);
    let keys = [Owner::User(1), Owner::Team(1), Owner::Filter(None), Owner::Filter(Some(None))];
    for (answer, key) in keys.into_iter().enumerate() {
        assert_eq!(read(&a, key.clone(), Some(answer)).await, (Some(answer), Outcome::Loaded));
        assert_eq!(read(&b, key, None).await, (Some(answer), Outcome::Hit));
    }
}

#[tokio::test]
async fn a_value_that_would_come_back_as_another_stays_out_of_redis() {
    let server = Server::start();
    let (a, b) = (join(&server).await, join(&server).await);
    let no_nickname = Some(None::<String>);
    for node in [&a, &b] {
        let answer = read(node, id(1), no_nickname.clone()).await;
        assert_eq!(answer, (no_nickname.clone(), Outcome::Loaded));
    }
    assert_eq!(values(&server).len(), 0);
}

#[tokio::test]
async fn a_value_of_another_type_is_a_miss() {
    let server = Server::start();
    read(&join(&server).await, id(1), Some("Ada".to_owned())).await;
    assert_eq!(read(&join(&server).await, id(1), Some(7)).await, (Some(7), Outcome::Loaded));
}

#[tokio::test]
async fn a_value_over_the_size_limit_stays_out_of_redis() {
    let server = Server::start();
    let (answer, _) = read(&join(&server).await, id(1), Some("x".repeat(2 << 20))).await;
    assert_eq!((answer.unwrap().len(), values(&server).len()), (2 << 20, 0));
}

#[tokio::test]
async fn an_error_is_shared_without_its_words() {
    let server = Server::start();
    let (calls, go) = (Arc::new(AtomicUsize::new(0)), Arc::new(Semaphore::new(0)));
    let origin = service_fn({
        let (calls, go) = (Arc::clone(&calls), Arc::clone(&go));
        move |_| {
            calls.fetch_add(1, SeqCst);
            let go = Arc::clone(&go);
            async move {
                let _ = go.acquire().await;
                Err::<Option<u8>, _>(io::Error::other("disk full"))
            }
        }
    });
    let ask =
        |shield| tokio::spawn(ShieldLayer::new(&shield, TTL).layer(origin.clone()).oneshot(id(1)));
    let holder = ask(join(&server).await);
    eventually("the origin is called", async || calls.load(SeqCst) == 1).await;
    let waiter = ask(join(&server).await);
    until_waiting(&server, 1).await;
    go.close();

    assert_eq!(holder.await.unwrap().unwrap_err().to_string(), "disk full");
    let error = waiter.await.unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Origin && error.origin().is_none());
    assert_eq!(calls.load(SeqCst), 1);
}
