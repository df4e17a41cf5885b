//! The handlers: the origin.

use axum::{
    Json,
    extract::{Path, Query, State},
    http::{StatusCode, header::LOCATION},
    response::{IntoResponse, Response},
};
use mysql_async::{Params, Pool, prelude::Queryable};
use serde::{Deserialize, Serialize};
use tower::BoxError;
use tower_shield::{Http, Shield};

use super::{password::Password, user_changed};

const DUPLICATE_KEY: u16 = 1062;

#[derive(Clone)]
pub struct Users {
    pub pool: Pool,
    pub shield: Shield<Http>,
}

#[derive(Serialize)]
pub struct User {
    id: u64,
    name: String,
    bio: String,
}

#[derive(Deserialize)]
pub struct Form {
    name: String,
    #[serde(default)]
    bio: String,
    /// The new user's password, or the proof that an update is the user's own.
    password: Password,
}

#[derive(Deserialize)]
pub struct Proof {
    password: Password,
}

#[derive(Deserialize)]
pub struct Filter {
    name: Option<String>,
}

pub enum Problem {
    Invalid(&'static str),
    NoSuchUser,
    WrongPassword,
    NameTaken,
    Internal(BoxError),
}

pub fn is_valid_name(name: &str) -> bool {
    name.len() <= 32
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
}

pub async fn add(State(users): State<Users>, Json(form): Json<Form>) -> Result<Response, Problem> {
    form.check()?;
    let Form { name, bio, password } = form;
    let hash = password.hash().await?;
    let mut conn = users.pool.get_conn().await?;
    let insert = "INSERT INTO users (name, bio, password_hash) VALUES (?, ?, ?)";
    conn.exec_drop(insert, (&name, &bio, hash)).await?;
    let id = conn.last_insert_id().ok_or(Problem::Internal("the row got no id".into()))?;
    drop(conn);
    users.changed(id, &[&name]).await;
    let location = [(LOCATION, format!("/users/{id}"))];
    Ok((StatusCode::CREATED, location, Json(User { id, name, bio })).into_response())
}

/// With `?name=`, both must match.
pub async fn by_id(
    State(users): State<Users>,
    Path(id): Path<u64>,
    Query(filter): Query<Filter>,
) -> Result<Json<User>, Problem> {
    let user = users.find("SELECT id, name, bio FROM users WHERE id = ?", (id,).into()).await?;
    let matches = filter.name.is_none_or(|name| name == user.name);
    matches.then_some(Json(user)).ok_or(Problem::NoSuchUser)
}

pub async fn by_name(
    State(users): State<Users>,
    Path(name): Path<String>,
) -> Result<Json<User>, Problem> {
    users.find("SELECT id, name, bio FROM users WHERE name = ?", (name,).into()).await.map(Json)
}

pub async fn update(
    State(users): State<Users>,
    Path(id): Path<u64>,
    Json(form): Json<Form>,
) -> Result<Json<User>, Problem> {
    form.check()?;
    let Form { name, bio, password } = form;
    let old_name = users.authorise(id, password).await?;
    let update = "UPDATE users SET name = ?, bio = ? WHERE id = ?";
    users.pool.get_conn().await?.exec_drop(update, (&name, &bio, id)).await?;
    users.changed(id, &[&old_name, &name]).await;
    Ok(Json(User { id, name, bio }))
}

pub async fn delete(
    State(users): State<Users>,
    Path(id): Path<u64>,
    Json(proof): Json<Proof>,
) -> Result<StatusCode, Problem> {
    let name = users.authorise(id, proof.password).await?;
    users.pool.get_conn().await?.exec_drop("DELETE FROM users WHERE id = ?", (id,)).await?;
    users.changed(id, &[&name]).await;
    Ok(StatusCode::NO_CONTENT)
}

impl Users {
    async fn find(&self, query: &str, key: Params) -> Result<User, Problem> {
        let row = self.pool.get_conn().await?.exec_first(query, key).await?;
        row.map(|(id, name, bio)| User { id, name, bio }).ok_or(Problem::NoSuchUser)
    }

    /// Returns the user's name.
    async fn authorise(&self, id: u64, password: Password) -> Result<String, Problem> {
        let query = "SELECT name, password_hash FROM users WHERE id = ?";
        let row = self.pool.get_conn().await?.exec_first(query, (id,)).await?;
        let (name, hash): (String, Option<String>) = row.ok_or(Problem::NoSuchUser)?;
        let matches = password.matches(&hash.ok_or(Problem::WrongPassword)?).await?;
        matches.then_some(name).ok_or(Problem::WrongPassword)
    }

    /// The follower does the same a moment later. This lets callers read their own writes.
    async fn changed(&self, id: u64, names: &[&str]) {
        let batch = names.iter().fold(self.shield.batch(), |all, name| user_changed(all, id, name));
        if let Err(error) = batch.apply().await {
            tracing::warn!(%error, "a write may show late on other nodes");
        }
    }
}

impl Form {
    fn check(&self) -> Result<(), Problem> {
        let rules = [
            (is_valid_name(&self.name), "a name is a letter and up to 31 of a-z, 0-9 and _"),
            (self.bio.chars().count() <= 200, "a bio has up to 200 characters"),
            (self.password.is_acceptable(), "a password has 8 to 128 characters"),
        ];
        rules
            .into_iter()
            .try_for_each(|(holds, rule)| holds.then_some(()).ok_or(Problem::Invalid(rule)))
    }
}

impl From<mysql_async::Error> for Problem {
    fn from(error: mysql_async::Error) -> Self {
        match error {
            mysql_async::Error::Server(error) if error.code == DUPLICATE_KEY => Self::NameTaken,
            error => Self::Internal(error.into()),
        }
    }
}

impl From<BoxError> for Problem {
    fn from(error: BoxError) -> Self {
        Self::Internal(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, text) = match self {
            Self::Invalid(rule) => (StatusCode::UNPROCESSABLE_ENTITY, rule),
            Self::NoSuchUser => (StatusCode::NOT_FOUND, "no such user"),
            Self::WrongPassword => (StatusCode::FORBIDDEN, "wrong password"),
            Self::NameTaken => (StatusCode::CONFLICT, "that name is taken"),
            Self::Internal(error) => {
                tracing::error!(%error, "a request failed");
                (StatusCode::INTERNAL_SERVER_ERROR, "something went wrong")
            }
        };
        (status, format!("{text}\n")).into_response()
    }
}
