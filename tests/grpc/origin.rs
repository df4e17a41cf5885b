//! A user service that counts its reads, and can be held up or made to fail.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::watch;
use tonic::{Code, Request, Response, Status, metadata::MetadataMap};
use tower_shield::Tags;

use crate::users::{GetUser, User, users_server::Users};

#[derive(Clone, Default)]
pub struct Origin(Arc<State>);

#[derive(Default)]
struct State {
    names: Mutex<HashMap<u64, String>>,
    failure: Mutex<Option<Code>>,
    reads: watch::Sender<Vec<MetadataMap>>,
    held: watch::Sender<bool>,
}

impl Origin {
    pub fn with_users(ids: impl IntoIterator<Item = u64>) -> Self {
        let origin = Self::default();
        ids.into_iter().for_each(|id| origin.set(id, "v1"));
        origin
    }

    pub fn set(&self, id: u64, name: &str) {
        self.0.names.lock().unwrap().insert(id, name.into());
    }

    pub fn fail_with(&self, code: impl Into<Option<Code>>) {
        *self.0.failure.lock().unwrap() = code.into();
    }

    /// Reads look their user up, and then wait for [`Self::release`].
    pub fn hold(&self) {
        self.0.held.send_replace(true);
    }

    pub fn release(&self) {
        self.0.held.send_replace(false);
    }

    pub fn reads(&self) -> usize {
        self.0.reads.borrow().len()
    }

    pub fn last_metadata(&self) -> MetadataMap {
        self.0.reads.borrow().last().unwrap().clone()
    }

    pub async fn has_seen(&self, count: usize) {
        self.0.reads.subscribe().wait_for(|reads| reads.len() >= count).await.unwrap();
    }

    fn check_health(&self) -> Result<(), Status> {
        self.0.failure.lock().unwrap().map_or(Ok(()), |code| Err(Status::new(code, "as told")))
    }
}

#[tonic::async_trait]
impl Users for Origin {
    async fn get(&self, request: Request<GetUser>) -> Result<Response<User>, Status> {
        let (metadata, _, GetUser { id }) = request.into_parts();
        let name = self.0.names.lock().unwrap().get(&id).cloned();
        self.0.reads.send_modify(|reads| reads.push(metadata));
        self.0.held.subscribe().wait_for(|held| !held).await.unwrap();
        self.check_health()?;
        let name = name.ok_or_else(|| Status::not_found("no such user"))?;
        let mut response = Response::new(User { id, name });
        response.extensions_mut().insert(Tags::from_iter(["users"]));
        Ok(response)
    }

    async fn create(&self, request: Request<User>) -> Result<Response<User>, Status> {
        let id = self.0.names.lock().unwrap().keys().max().map_or(1, |last| last + 1);
        self.update(Request::new(User { id, ..request.into_inner() })).await
    }

    async fn update(&self, request: Request<User>) -> Result<Response<User>, Status> {
        self.check_health()?;
        let user = request.into_inner();
        self.set(user.id, &user.name);
        Ok(Response::new(user))
    }
}
