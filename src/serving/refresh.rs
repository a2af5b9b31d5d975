//! Applies changes made by other nodes to the model cache. Requests use the old model until the new one is loaded.

use std::collections::HashMap;

use super::ModelCache;
use crate::error::{Result, ServiceErrorKind};
use crate::names;
use crate::store::{Store, VersionIndex, run_with_timeout};

impl ModelCache {
    pub async fn poll_for_changes(&self, store: &Store) {
        let mut seen_change_counts = HashMap::new();
        loop {
            tokio::time::sleep(store.get_poll_interval()).await;
            let Ok(changes) = run_with_timeout(store.list_change_counts()).await else { continue };
            self.lock_state()
                .networks_to_revalidate
                .drain()
                .for_each(|network| _ = seen_change_counts.remove(&network));
            for (network, count) in changes {
                if seen_change_counts.get(&network) != Some(&count)
                    && run_with_timeout(self.refresh_network(store, &network)).await.is_ok()
                {
                    seen_change_counts.insert(network, count);
                }
            }
        }
    }

    async fn refresh_network(&self, store: &Store, network: &str) -> Result<()> {
        let (references, is_cached) = {
            let state = &mut *self.lock_state();
            // A lookup in progress may have read the state from before the change.
            state.change_count += 1;
            let references: Vec<_> = state
                .routes
                .keys()
                .filter(|reference| names::split_reference(reference).0 == network)
                .cloned()
                .collect();
            (references, state.loaded.keys().chain(state.traffic.keys()).any(|(name, _)| name == network))
        };
        for reference in &references {
            if let Err(error) = self.resolve_reference_from_store(store, reference).await
                && error.kind == ServiceErrorKind::Unavailable
            {
                return Err(error);
            }
        }
        drop(self.begin_model_update(network));
        for reference in &references {
            drop(self.get_model(store, reference).await);
        }
        if is_cached {
            let (versions, aliases) = (store.list_version_numbers(network).await?, store.list_aliases(network).await?);
            self.unload_versions(network, |version| versions.binary_search(&version).is_err());
            let has_position_conflict = match store.find_version(network, None).await? {
                Some(latest) => store.has_position_conflict(&latest).await?,
                None => false,
            };
            let version_indexes = &mut self.lock_state().version_indexes;
            match versions.last() {
                Some(&latest) => {
                    version_indexes.insert(network.into(), VersionIndex { latest, has_position_conflict, aliases })
                }
                None => version_indexes.remove(network),
            };
        }
        Ok(())
    }
}
