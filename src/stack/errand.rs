//! Sends a request from outside the stack, and learns how it was served.

use super::{
    Purpose, Reply,
    relay::{Relay, Sender},
};
use crate::{Served, Shield, protocol::Protocol};

impl<P: Protocol> Shield<P> {
    /// Runs `call`, and says how this shield served the request that it made (the last, if it made
    /// several). It is how a typed caller learns what HTTP callers read in `Cache-Status`.
    ///
    /// ```
    /// # use std::{convert::Infallible, time::Duration};
    /// # use tower::{Layer, ServiceExt, service_fn};
    /// # use tower_shield::{Outcome, Shield, ShieldLayer};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// # let shield = Shield::keyed(|id: &u64| *id);
    /// # let origin = service_fn(|id: u64| async move { Ok::<_, Infallible>(id) });
    /// # let users = ShieldLayer::new(&shield, Duration::from_secs(60)).layer(origin);
    /// let (user, served) = shield.observe(users.oneshot(7)).await;
    /// assert_eq!(served.unwrap().outcome, Outcome::Loaded);
    /// # }
    /// ```
    pub async fn observe<F: Future>(&self, call: F) -> (F::Output, Option<Served>) {
        let (output, report) = self.errand(Purpose::Caller, call).await;
        (output, report.map(|(served, _)| served))
    }

    pub(crate) async fn errand<F: Future>(
        &self,
        purpose: Purpose,
        call: F,
    ) -> (F::Output, Option<(Served, Reply<P>)>) {
        let relay = Relay::new(self, Sender::Errand(purpose));
        let output = relay.surround(call).await;
        (output, relay.take_report().map(|report| (report.served, report.reply)))
    }
}
