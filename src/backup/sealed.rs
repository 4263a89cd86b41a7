//! A folder whose backups are sealed with the store's keys. The Secret of those notes which of them the folder needs.

use std::{
    fs::{self, File},
    io,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};

use super::{
    encryption::{self, Output, Recipient},
    folder,
};
use crate::sealing::KeySecret;

pub(super) struct SealedFolder<'a> {
    path: &'a Path,
    identity: String,
    secret: KeySecret,
}

impl<'a> SealedFolder<'a> {
    pub fn open(path: &'a Path, secret: KeySecret) -> Result<Self> {
        Ok(Self { identity: folder::identity(path)?, path, secret })
    }

    /// The key for the next backup, which no rotation retires from now on.
    pub async fn reserve_key(&self) -> Result<Recipient> {
        // A store of format 1 may have no key yet. The API has answered, so none has been lost.
        self.secret.first_key().await?;
        let reserved = self.secret.edit(|keys| {
            let (number, key) = keys.identities().pop_last().context("the store's key is gone")?;
            keys.note_needed_by(&self.identity, keys.needed_by(&self.identity).or(Some(number)));
            Ok(Arc::new(key.to_public()) as Recipient)
        });
        reserved.await
    }

    /// Encrypts the backups that were written in clear.
    pub fn seal_clear_backups(&self, recipients: &[Recipient]) -> Result<()> {
        for clear in folder::backups(self.path)?.iter().filter(|path| !folder::is_encrypted(path)) {
            let seal = || {
                let sealed = folder::encrypted(clear);
                let partial = folder::partial_file(&sealed)?;
                let mut out = Output::new(partial.as_file(), recipients)?;
                io::copy(&mut File::open(clear)?, out.writer())?;
                out.finish()?;
                folder::persist(partial, &sealed)?;
                anyhow::Ok(fs::remove_file(clear)?)
            };
            seal().with_context(|| format!("cannot seal {}", clear.display()))?;
        }
        Ok(())
    }

    /// Gives up the keys that none of the backups needs any more, and retires those that a rotation has kept for them.
    pub async fn release_keys(&self) -> Result<()> {
        let backups =
            Vec::from_iter(folder::backups(self.path)?.into_iter().filter(|it| folder::is_encrypted(it)));
        let released = self.secret.edit(|keys| {
            let (before, mut oldest) = (keys.needed_by(&self.identity), None);
            for (number, key) in keys.identities().into_iter().rev() {
                for path in &backups {
                    if encryption::is_for(path, &key)
                        .with_context(|| format!("cannot read {}", path.display()))?
                    {
                        oldest = Some(number);
                        break;
                    }
                }
            }
            keys.note_needed_by(&self.identity, oldest);
            Ok(before.map(|before| keys.retire(before)))
        });
        released.await.map(drop)
    }
}
