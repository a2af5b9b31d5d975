//! Moves an alias. The move is validated against the stored alias, and commits only if that alias is unchanged.

use tables::{Warning, compute_category_key};

use crate::error::{Error, MAX_WRITE_ATTEMPTS, Result};
use crate::state::AppState;
use crate::store::{ModelVersion, VersionAlias, run_with_timeout};

/// An alias update. A `None` field preserves the stored value, and a `Some(None)` field clears the stored value.
pub struct AliasChange {
    pub version: i64,
    pub threshold: Option<Option<f64>>,
    pub positive: Option<Option<String>>,
    /// Whether to allow a move that may break clients of the current version.
    pub force: bool,
}

pub async fn move_alias(
    app: &AppState,
    network: &str,
    name: &str,
    change: AliasChange,
) -> Result<(VersionAlias, Option<Warning>)> {
    let (version, _) = app.store.resolve_version(&format!("{network}@{}", change.version)).await?;
    // Loading the model before the move also means that no request waits for the load after the move.
    let model = app.models.load_predictor(&app.store, &version).await?.model.clone();
    let requested = change.apply_to_alias(None, &version);
    model.check_decision(&requested.clone().into_decision())?;
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let current = app.store.list_aliases(network).await?.remove(name);
        let (mut alias, mut warning) = (change.apply_to_alias(current.as_ref(), &version), None);
        if let Some(current) = current.as_ref().filter(|_| !change.force)
            && let Some(old) = app.store.find_version(network, Some(current.version)).await?
        {
            let get_key = |class: Option<&String>| class.map(|class| compute_category_key(class).into_owned());
            let old_positive = get_key(current.positive.as_ref().or(old.description.positive.as_ref()));
            let specifies_class = matches!(change.positive, Some(Some(_)));
            let flips_positive_class =
                alias.threshold.is_some() && !specifies_class && old_positive != get_key(alias.positive.as_ref());
            if flips_positive_class || !version.description.can_replace_model(&old.description) {
                let detail = format!(
                    "Version {} has other features, types, classes or targets than version {}, or the threshold would apply to the other class, so clients may break. Add \"force\": true to move the alias all the same.",
                    version.version, current.version
                );
                return Err(Error::new_conflict("incompatible_version", detail).with_field("version"));
            }
        }
        if model.check_decision(&alias.clone().into_decision()).is_err() {
            let detail =
                "The alias's threshold and positive class do not fit this version's classes, and were cleared.";
            (alias, warning) = (requested.clone(), Some(Warning::new("threshold_dropped", detail)));
        }
        let _change_guard = app.models.begin_model_update(network);
        match run_with_timeout(app.store.set_alias(network, name, &alias, current.as_ref())).await {
            Err(error) if error.is_stale_state() => {}
            result => return result.map(|()| (alias, warning)),
        }
    }
    Err(Error::new_stale_state())
}

impl AliasChange {
    fn apply_to_alias(&self, current: Option<&VersionAlias>, version: &ModelVersion) -> VersionAlias {
        let positive = self.positive.clone().unwrap_or_else(|| current?.positive.clone());
        let threshold = self.threshold.unwrap_or_else(|| {
            let current = current?;
            let requested_class = self.positive.as_ref().and_then(Option::as_deref).map(compute_category_key);
            let is_other_class =
                requested_class.zip(current.positive.as_deref().map(compute_category_key)).is_some_and(|(new, old)| {
                    new != old && version.description.classes.iter().any(|class| compute_category_key(class) == old)
                });
            // Complementing the threshold for the other class preserves the decision boundary.
            current.threshold.map(|threshold| if is_other_class { 1.0 - threshold } else { threshold })
        });
        // A threshold is stored with its class, so that it keeps its meaning when the alias moves.
        let default_positive = if threshold.is_some() { version.description.positive.clone() } else { None };
        VersionAlias { version: version.version, threshold, positive: positive.or(default_positive) }
    }
}
