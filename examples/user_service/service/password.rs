//! Passwords are kept only as Argon2id hashes.

use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};
use serde::Deserialize;
use tokio::{sync::Semaphore, task::spawn_blocking};
use tower::BoxError;

/// Each hash takes 19 MiB and a core.
static HASHERS: Semaphore = Semaphore::const_new(2);

/// It has no `Debug`, so that it can't reach a log.
#[derive(Deserialize)]
pub struct Password(String);

impl Password {
    pub fn is_acceptable(&self) -> bool {
        (8..=128).contains(&self.0.chars().count())
    }

    pub async fn hash(self) -> Result<String, BoxError> {
        let hash = off_thread(move || Argon2::default().hash_password(self.0.as_bytes())).await?;
        Ok(hash?.to_string())
    }

    pub async fn matches(self, hash: &str) -> Result<bool, BoxError> {
        let hash = PasswordHash::new(hash)?;
        off_thread(move || Argon2::default().verify_password(self.0.as_bytes(), &hash).is_ok())
            .await
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, BoxError> {
    let turn = HASHERS.acquire().await?;
    Ok(spawn_blocking(move || (work(), turn).0).await?)
}
