//! The split role of each row in a training run, and the file format that stores the roles.

use tables::{DataError, DataErrorKind, Result};

pub(crate) const MAX_FOLDS: usize = 100;
const FORMAT_HEADER: &[u8] = b"neurond parts 1\n";
const FIRST_FOLD_CODE: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SplitRole {
    /// The row has no target, or is excluded from this fit.
    Unused,
    Train,
    Validation,
    Test,
    /// A validation row for the ensemble member with this index, and a training row for all other members.
    Fold(u8),
}

impl SplitRole {
    pub fn get_fold(self) -> Option<usize> {
        if let Self::Fold(fold) = self { Some(fold.into()) } else { None }
    }

    /// Returns true if the row is an evaluation row for at least one ensemble member that did not train on it.
    pub fn is_held_out(self) -> bool {
        !matches!(self, Self::Unused | Self::Train)
    }

    fn to_code(self) -> u8 {
        match self {
            Self::Unused => 0,
            Self::Train => 1,
            Self::Validation => 2,
            Self::Test => 3,
            Self::Fold(fold) => FIRST_FOLD_CODE + fold,
        }
    }

    fn from_code(code: u8) -> Self {
        match code {
            0 => Self::Unused,
            1 => Self::Train,
            2 => Self::Validation,
            3 => Self::Test,
            FIRST_FOLD_CODE.. => Self::Fold(code - FIRST_FOLD_CODE),
        }
    }
}

/// The influence of a row on a model, in increasing order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RowUsage {
    #[default]
    Unseen,
    /// The row's validation loss selected the model's epoch or settings.
    Selected,
    Trained,
}

/// The `SplitRole` of each table row, indexed by row.
#[derive(Clone, Debug, PartialEq)]
pub struct SplitAssignment {
    pub(crate) roles: Vec<SplitRole>,
}

impl SplitAssignment {
    pub(crate) fn select_rows(&self, predicate: impl Fn(SplitRole) -> bool) -> Vec<u32> {
        self.roles.iter().zip(0..).filter(|&(&role, _)| predicate(role)).map(|(_, row)| row).collect()
    }

    /// Returns the indices of the rows in the training set of at least one ensemble member.
    pub(crate) fn select_training_rows(&self) -> Vec<u32> {
        self.select_rows(|role| matches!(role, SplitRole::Train | SplitRole::Fold(_)))
    }

    /// Returns the indices of the rows in the validation set of at least one ensemble member.
    pub(crate) fn select_validation_rows(&self) -> Vec<u32> {
        self.select_rows(|role| matches!(role, SplitRole::Validation | SplitRole::Fold(_)))
    }

    pub(crate) fn has_folds(&self) -> bool {
        self.roles.iter().any(|role| role.get_fold().is_some())
    }

    /// Whether some validation rows train none of the `member_count` members of a model.
    pub(crate) fn has_validation_only_rows(&self, member_count: usize) -> bool {
        self.roles.contains(&SplitRole::Validation) || (member_count == 1 && self.has_folds())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        FORMAT_HEADER.iter().copied().chain(self.roles.iter().map(|role| role.to_code())).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let Some(codes) = bytes.strip_prefix(FORMAT_HEADER) else {
            let detail = "The record of the model's split is in an unknown format.";
            return Err(DataError::new(DataErrorKind::Storage, "damaged_model", detail));
        };
        Ok(Self { roles: codes.iter().copied().map(SplitRole::from_code).collect() })
    }
}
