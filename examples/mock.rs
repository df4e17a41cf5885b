//! A unit test of a shielded service, with a `tower-test` mock and a paused clock:
//! `cargo test --example mock`.

fn main() {
    println!("This example is a test. Run `cargo test --example mock`.");
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::advance;
    use tower::{Layer, ServiceExt};
    use tower_shield::{Keyed, Outcome, Shield, ShieldLayer};
    use tower_test::{assert_request_eq, mock};

    const TTL: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn a_stale_price_covers_an_outage() {
        let (origin, mut handle) = mock::pair::<&str, u32>();
        let shield = Shield::builder(Keyed::new(|item: &&str| *item)).seed(1).build();
        let prices = ShieldLayer::new(&shield, TTL).without_refresh().layer(origin);
        let tea = async || {
            let (price, served) = shield.observe(prices.clone().oneshot("tea")).await;
            (price.unwrap(), served.unwrap().outcome)
        };

        let answer = async { assert_request_eq!(handle, "tea").send_response(3) };
        assert_eq!(tokio::join!(tea(), answer).0, (3, Outcome::Loaded));
        assert_eq!(tea().await, (3, Outcome::Hit));

        advance(TTL).await;
        let fail = async { assert_request_eq!(handle, "tea").send_error("the database is down") };
        assert_eq!(tokio::join!(tea(), fail).0, (3, Outcome::Stale));
    }
}
