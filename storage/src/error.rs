//! What can go wrong. The server decides which HTTP status each becomes.

use crate::{field::FieldError, json::JsonError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Json(#[from] JsonError),
    /// The input cannot be read as an object of the kind.
    #[error("{0}")]
    Malformed(FieldError),
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))]
    Invalid(Vec<FieldError>),
    #[error("{what} may take {} KiB as JSON, and would take {} KiB", limit >> 10, size >> 10)]
    TooLarge { what: &'static str, size: usize, limit: usize },
    /// The sender based the write on another version or another object of the same name.
    #[error("{0}")]
    Conflict(String),
    /// Another write came first. Nothing was stored; read again and retry.
    #[error("the object changed during the write")]
    Overtaken,
    #[error("too old resource version: {0}")]
    Expired(i64),
    #[error("Too large resource version: {asked}, current: {current}")]
    FutureVersion { asked: i64, current: i64 },
    #[error("the record at etcd key {key:?} is damaged: {problem}")]
    Damaged { key: String, problem: String },
    #[error(
        "etcd is full (database space exceeded): compact and defragment it or raise its \
         --quota-backend-bytes, then run `etcdctl alarm disarm`"
    )]
    Full,
    /// etcd cannot be reached or trusted. A write that fails so may still have been stored.
    #[error("{0}")]
    Unavailable(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
