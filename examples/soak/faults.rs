//! What goes wrong, in turn.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    redis_server::Server,
    rig::{Condition, database::Database},
};

/// Twice the fleet's lease, so that nodes lapse.
const SPELL: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    OriginDown,
    RedisFrozen,
    OriginSlow,
    RedisRestartsFromAnOldSnapshot,
    RedisDropsItsClients,
    RedisAndOriginDown,
    RedisFlushed,
}

impl Fault {
    pub const ALL: [Self; 7] = [
        Self::OriginDown,
        Self::RedisFrozen,
        Self::OriginSlow,
        Self::RedisRestartsFromAnOldSnapshot,
        Self::RedisDropsItsClients,
        Self::RedisAndOriginDown,
        Self::RedisFlushed,
    ];

    /// Returns once the origin and Redis are well again.
    pub async fn inflict(self, database: &Database, redis: &mut Server) {
        match self {
            Self::OriginDown => spell_of(Condition::Down, database).await,
            Self::OriginSlow => spell_of(Condition::Takes(SPELL / 20), database).await,
            Self::RedisFrozen => {
                redis.freeze();
                sleep(SPELL).await;
                redis.thaw();
            }
            Self::RedisRestartsFromAnOldSnapshot => {
                redis.run("SAVE");
                sleep(SPELL / 4).await;
                redis.restart();
            }
            Self::RedisDropsItsClients => {
                redis.run("CLIENT KILL TYPE pubsub");
                redis.run("CLIENT KILL TYPE normal");
            }
            Self::RedisAndOriginDown => {
                redis.kill();
                spell_of(Condition::Down, database).await;
                redis.restart();
            }
            Self::RedisFlushed => redis.run("FLUSHALL"),
        }
    }
}

async fn spell_of(condition: Condition, database: &Database) {
    database.set(condition);
    sleep(SPELL).await;
    database.set(Condition::NORMAL);
}
