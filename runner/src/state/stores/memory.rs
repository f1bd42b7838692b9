//! A store in memory, for tests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tidemark_protocol::Result;

use super::{Lock, Store, Version, unique_token};

#[derive(Default)]
pub(crate) struct MemoryStore(Mutex<BTreeMap<String, (Vec<u8>, Version)>>);

impl MemoryStore {
    pub(crate) fn holding(key: &str, bytes: &[u8]) -> Arc<dyn Store> {
        let entry = (key.to_owned(), (bytes.to_vec(), Version(unique_token())));
        Arc::new(Self(Mutex::new([entry].into())))
    }
}

impl Store for MemoryStore {
    fn get(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }

    fn put(&self, key: &str, text: &str, expected: Option<&Version>) -> Result<Option<Version>> {
        let mut entries = self.0.lock().unwrap();
        if entries.get(key).map(|(_, version)| version) != expected {
            return Ok(None);
        }
        let version = Version(unique_token());
        entries.insert(key.to_owned(), (text.into(), version.clone()));
        Ok(Some(version))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.0.lock().unwrap().remove(key);
        Ok(())
    }

    fn keys(&self) -> Result<Vec<String>> {
        Ok(self.0.lock().unwrap().keys().cloned().collect())
    }

    fn lock(self: Arc<Self>, _: &str) -> Result<Option<Lock>> {
        Ok(Some(Box::new(())))
    }
}
