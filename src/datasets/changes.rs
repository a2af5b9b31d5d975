//! Changes to read options in a request: values to set, and `null` to reset an earlier revision's value.

use serde::Serialize;
use serde_json::{Map, Value};
use tables::ReadOptions;

use crate::error::Result;
use crate::store::DatasetRevision;

#[derive(Serialize)]
pub struct OptionChanges {
    given: ReadOptions,
    reset_options: Vec<String>,
    /// Columns whose entry in `types` is reset.
    reset_types: Vec<String>,
}

impl OptionChanges {
    /// The string `"null"` counts as `null`, because a query string has no other way to express it.
    pub fn from_fields(mut fields: Map<String, Value>) -> Result<Self> {
        let (mut reset_options, mut reset_types) = (Vec::new(), Vec::new());
        for (name, value) in fields.iter_mut().filter(|(_, value)| value.is_null() || *value == "null") {
            *value = Value::Null;
            reset_options.push(name.replace("color", "colour"));
        }
        if let Some(Value::Object(types)) = fields.get_mut("types").filter(|types| **types != Value::Object(Map::new()))
        {
            reset_types.extend(types.iter().filter(|(_, kind)| kind.is_null()).map(|(name, _)| name.clone()));
            types.retain(|_, kind| !kind.is_null());
            // An empty object would reset all columns.
            if types.is_empty() {
                fields.shift_remove("types");
            }
        }
        reset_options.sort_unstable();
        reset_types.sort_unstable();
        Ok(Self { given: engine::from_value(fields.into())?, reset_options, reset_types })
    }

    fn apply_resets(&self, previous_options: &ReadOptions) -> Result<ReadOptions> {
        let mut fields = serde_json::json!(previous_options);
        self.reset_options.iter().for_each(|name| fields[name] = Value::Null);
        let mut options: ReadOptions = engine::from_value(fields)?;
        options.types.iter_mut().for_each(|types| types.retain(|name, _| !self.reset_types.contains(name)));
        Ok(options)
    }

    /// Returns the read options for reparsing the source file of `revision`.
    pub fn apply_to_same_file(&self, revision: &DatasetRevision) -> Result<ReadOptions> {
        Ok(self.given.clone().with_fallback(self.apply_resets(&revision.options)?))
    }

    /// Returns the read options for a new file. `previous` is the dataset's latest revision, if any.
    pub fn apply_to_new_file(&self, previous: Option<&DatasetRevision>) -> Result<ReadOptions> {
        let Some(previous) = previous else { return Ok(self.given.clone()) };
        Ok(self
            .given
            .clone()
            .inherit_options(self.apply_resets(&previous.options)?, previous.dataset.report.read_as.clone()))
    }
}
