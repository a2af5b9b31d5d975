//! Caches loaded models, so that a prediction accesses neither the database nor the disk.

mod batcher;
mod model;
mod refresh;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};

use engine::{DataError, DataErrorKind, InstructionSet, Model, Predictor};
use tokio::sync::{OnceCell, Semaphore};

pub use self::batcher::INLINE_BATCH_ROWS;
pub use self::model::ServedModel;
use self::model::TrafficStats;
use crate::config::Config;
use crate::error::{Result, ServiceErrorKind, run_blocking_task};
use crate::metrics::ServiceMetrics;
use crate::names;
use crate::store::{ModelVersion, Store, VersionAlias, VersionIndex};
use crate::sync::lock_ignoring_poison;

/// A loaded model stores its weights twice: in the canonical layout and in the kernels' packed layout.
const BYTES_PER_PARAMETER: usize = 8;
const BYTES_PER_FEATURE: usize = 1000;

const MAX_CONCURRENT_LOADS: usize = 2;

type VersionKey = (String, i64);

#[derive(Default)]
struct CacheEntry {
    /// Requests that arrive during loading all wait for the same load.
    predictor: Arc<OnceCell<Arc<Predictor>>>,
    last_used: u64,
}

impl CacheEntry {
    fn estimate_bytes(&self) -> usize {
        self.predictor.get().map_or(0, |predictor| {
            predictor.count_parameters() * BYTES_PER_PARAMETER + predictor.count_features() * BYTES_PER_FEATURE
        })
    }
}

/// The version and alias that a `MODEL` reference resolves to.
struct ResolvedReference {
    key: VersionKey,
    alias: Option<VersionAlias>,
    rejects_arrays: bool,
}

struct CachedRoute {
    served: Arc<ServedModel>,
    last_used: u64,
    /// Whether the network has changed since this route was resolved.
    is_stale: bool,
}

#[derive(Default)]
struct CacheState {
    /// Maps each model reference to its cached route.
    routes: HashMap<String, CachedRoute>,
    /// For each network with a loaded model, the last known targets of its references. Used during storage outages.
    version_indexes: HashMap<String, VersionIndex>,
    /// Networks whose routes and version indexes must be revalidated, though the networks may not have changed.
    networks_to_revalidate: HashSet<String>,
    loaded: HashMap<VersionKey, CacheEntry>,
    traffic: HashMap<VersionKey, Arc<TrafficStats>>,
    clock: u64,
    /// The number of changes in progress; `change_count` counts completed changes. A route is cached only if no change
    /// overlapped its lookup.
    active_change_count: usize,
    change_count: u64,
}

pub struct ModelCache {
    state: Mutex<CacheState>,
    /// Serializes the addition of versions, so that each version's feature order is aligned with its predecessor's.
    pub publish_lock: tokio::sync::Mutex<()>,
    load_permits: Semaphore,
    instructions: InstructionSet,
    capacity_bytes: usize,
    metrics: Arc<ServiceMetrics>,
}

/// While this guard exists, references are resolved from the store and the results are not cached.
pub struct ModelUpdateGuard<'a>(&'a ModelCache);

impl Drop for ModelUpdateGuard<'_> {
    fn drop(&mut self) {
        let mut state = self.0.lock_state();
        state.active_change_count -= 1;
        state.change_count += 1;
    }
}

impl ModelCache {
    pub fn new(config: &Config, metrics: Arc<ServiceMetrics>) -> Self {
        Self {
            state: Mutex::default(),
            publish_lock: Default::default(),
            load_permits: Semaphore::new(MAX_CONCURRENT_LOADS),
            instructions: config.get_instruction_set(),
            capacity_bytes: config.model_cache_bytes,
            metrics,
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, CacheState> {
        lock_ignoring_poison(&self.state)
    }

    /// The guard must be held around any write that changes what the references of `network` resolve to.
    pub fn begin_model_update(&self, network: &str) -> ModelUpdateGuard<'_> {
        let mut state = self.lock_state();
        state.active_change_count += 1;
        state.routes.values_mut().for_each(|route| route.is_stale |= route.served.network == network);
        ModelUpdateGuard(self)
    }

    /// Frees the memory of deleted versions.
    pub fn unload_versions(&self, network: &str, is_deleted: impl Fn(i64) -> bool) {
        let is_deleted_key = |(name, number): &VersionKey| name == network && is_deleted(*number);
        let state = &mut *self.lock_state();
        state.loaded.retain(|key, _| !is_deleted_key(key));
        state.routes.retain(|_, route| route.served.network != network || !is_deleted(route.served.version));
        state
            .traffic
            .extract_if(|key, _| is_deleted_key(key))
            .for_each(|((name, number), _)| self.metrics.remove_row_counter(&name, number));
    }

    /// Returns the number of loaded models, and their total size in bytes.
    pub fn get_cache_usage(&self) -> (usize, usize) {
        let sizes: Vec<usize> =
            self.lock_state().loaded.values().map(CacheEntry::estimate_bytes).filter(|&bytes| bytes > 0).collect();
        (sizes.len(), sizes.iter().sum())
    }

    pub async fn get_model(&self, store: &Store, reference: &str) -> Result<Arc<ServedModel>> {
        let change_count = {
            let state = &mut *self.lock_state();
            if let Some(route) = state.routes.get_mut(reference).filter(|route| !route.is_stale) {
                state.clock += 1;
                route.last_used = state.clock;
                return Ok(route.served.clone());
            }
            state.change_count
        };
        let lookup_result = Box::pin(self.resolve_reference_from_store(store, reference)).await;
        let state = &mut *self.lock_state();
        match (lookup_result, state.routes.get_mut(reference)) {
            (Ok(served), _) => {
                // A route retains its model in memory, so routes are cached only for models counted in the cache size.
                if state.active_change_count == 0
                    && state.change_count == change_count
                    && state.loaded.contains_key(&(served.network.clone(), served.version))
                {
                    state.routes.insert(
                        reference.into(),
                        CachedRoute { served: served.clone(), last_used: state.clock, is_stale: false },
                    );
                }
                Ok(served)
            }
            // While storage is unavailable, the reference resolves to its last known target.
            (Err(error), Some(route)) if error.kind == ServiceErrorKind::Unavailable => {
                route.is_stale = false;
                state.networks_to_revalidate.insert(route.served.network.clone());
                Ok(route.served.clone())
            }
            (Err(error), None) if error.kind == ServiceErrorKind::Unavailable => {
                self.resolve_reference_from_cache(state, reference).ok_or(error)
            }
            (Err(error), _) => {
                state.routes.remove(reference);
                Err(error)
            }
        }
    }

    async fn resolve_reference_from_store(&self, store: &Store, reference: &str) -> Result<Arc<ServedModel>> {
        let (version, alias) = store.resolve_version(reference).await?;
        let predictor = self.load_predictor(store, &version).await?;
        let follows_latest = names::split_reference(reference).1.is_none() && alias.is_none();
        let rejects_arrays = follows_latest && store.has_position_conflict(&version).await?;
        let target = ResolvedReference { key: (version.network, version.version), alias, rejects_arrays };
        Ok(self.create_served_model(&mut self.lock_state(), target, predictor))
    }

    /// Resolves `reference` from the cached version index alone, if the referenced model is loaded.
    fn resolve_reference_from_cache(&self, state: &mut CacheState, reference: &str) -> Option<Arc<ServedModel>> {
        let (network, tag) = names::split_reference(reference);
        let version_index = state.version_indexes.get(network)?;
        let (version, alias) = version_index.find_version_by_tag(tag)?;
        let rejects_arrays = tag.is_none() && alias.is_none() && version_index.has_position_conflict;
        let key = (network.to_owned(), version);
        let predictor = state.loaded.get(&key)?.predictor.get()?.clone();
        let served = self.create_served_model(state, ResolvedReference { key, alias, rejects_arrays }, predictor);
        state.networks_to_revalidate.insert(network.into());
        state
            .routes
            .insert(reference.into(), CachedRoute { served: served.clone(), last_used: state.clock, is_stale: false });
        Some(served)
    }

    fn create_served_model(
        &self,
        state: &mut CacheState,
        target: ResolvedReference,
        predictor: Arc<Predictor>,
    ) -> Arc<ServedModel> {
        let ResolvedReference { key, alias, rejects_arrays } = target;
        let ((network, version), decision) = (key.clone(), alias.map(VersionAlias::into_decision).unwrap_or_default());
        let create_traffic = || {
            Arc::new(TrafficStats {
                drift_window: Mutex::default(),
                row_counter: self.metrics.get_row_counter(&network, version),
            })
        };
        let traffic = state.traffic.entry(key).or_insert_with(create_traffic).clone();
        let (small_requests, large_requests) = Default::default();
        Arc::new(ServedModel {
            network,
            version,
            decision,
            rejects_arrays,
            predictor,
            traffic,
            small_request_batcher: small_requests,
            large_request_batcher: large_requests,
        })
    }

    pub async fn load_predictor(&self, store: &Store, version: &ModelVersion) -> Result<Arc<Predictor>> {
        let load = async {
            let _permit = self.load_permits.acquire().await;
            let bytes = store.read_model_file(version).await?;
            // A stored model must load even if the limits have been lowered since.
            let limits =
                engine::EngineLimits { max_parameters: usize::MAX, max_layers: usize::MAX, ..Default::default() };
            let to_corruption_error = |error| {
                DataError::new(
                    DataErrorKind::Storage,
                    "damaged_model",
                    format!("The stored model cannot be read. {error}"),
                )
            };
            self.build_predictor(
                run_blocking_task(move || Model::from_json(&bytes, &limits).map(Arc::new).map_err(to_corruption_error))
                    .await?,
            )
            .await
        };
        self.get_or_load_predictor((version.network.clone(), version.version), load).await
    }

    pub async fn build_predictor(&self, model: Arc<Model>) -> Result<Arc<Predictor>> {
        let instructions = self.instructions;
        run_blocking_task(move || Result::<_>::Ok(Arc::new(Predictor::new(model, instructions)))).await
    }

    /// Returns the predictor for `key`, awaiting `load` if it is not cached.
    pub async fn get_or_load_predictor(
        &self,
        key: VersionKey,
        load: impl Future<Output = Result<Arc<Predictor>>>,
    ) -> Result<Arc<Predictor>> {
        let cell = {
            let state = &mut *self.lock_state();
            state.clock += 1;
            let entry = state.loaded.entry(key.clone()).or_default();
            entry.last_used = state.clock;
            entry.predictor.clone()
        };
        let is_new = !cell.initialized();
        let predictor = cell.get_or_try_init(|| load).await?.clone();
        if is_new {
            self.lock_state().networks_to_revalidate.insert(key.0.clone());
            self.evict_lru_models(&key);
        }
        Ok(predictor)
    }

    /// Evicts the least recently used models until the cache fits. `newest` is never evicted, whatever its size.
    fn evict_lru_models(&self, newest: &VersionKey) {
        let CacheState { routes, loaded, .. } = &mut *self.lock_state();
        for CachedRoute { served, last_used, .. } in routes.values() {
            if let Some(entry) = loaded.get_mut(&(served.network.clone(), served.version)) {
                entry.last_used = entry.last_used.max(*last_used);
            }
        }

        let mut total_bytes: usize = loaded.values().map(CacheEntry::estimate_bytes).sum();
        while total_bytes > self.capacity_bytes {
            let candidates = loaded.iter().filter(|(key, entry)| *key != newest && entry.predictor.initialized());
            let Some(key) = candidates.min_by_key(|(_, entry)| entry.last_used).map(|(key, _)| key.clone()) else {
                break;
            };
            total_bytes -= loaded.remove(&key).as_ref().map_or(0, CacheEntry::estimate_bytes).min(total_bytes);
            routes.retain(|_, CachedRoute { served, .. }| (&served.network, served.version) != (&key.0, key.1));
        }
    }
}
