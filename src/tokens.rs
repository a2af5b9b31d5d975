//! Bearer tokens that authenticate clients.

use std::io::{ErrorKind, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Context;
use subtle::ConstantTimeEq;

use crate::config::Config;
use crate::names::generate_id;

const TOKEN_FILE: &str = "token";

pub struct BearerTokens {
    full: String,
    predict: Option<String>,
}

#[derive(PartialEq)]
pub enum TokenScope {
    Full,
    PredictOnly,
}

impl BearerTokens {
    /// Loads the bearer tokens. Returns `None` if `address` is a loopback address and no token is configured.
    pub fn new(config: &Config, address: SocketAddr) -> anyhow::Result<Option<Self>> {
        let full = match &config.token {
            Some(token) => token.clone(),
            None if address.ip().is_loopback() && config.predict_token.is_none() => return Ok(None),
            None => load_or_generate_token(config).context("cannot store a token in the data directory")?,
        };
        anyhow::ensure!(config.predict_token.as_ref() != Some(&full), "--predict-token must differ from --token");
        Ok(Some(Self { full, predict: config.predict_token.clone() }))
    }

    pub fn get_scope(&self, presented_token: &str) -> Option<TokenScope> {
        let matches = |token: &String| bool::from(presented_token.as_bytes().ct_eq(token.as_bytes()));
        let (full, predict) = (matches(&self.full), self.predict.as_ref().is_some_and(matches));
        full.then_some(TokenScope::Full).or(predict.then_some(TokenScope::PredictOnly))
    }
}

pub fn print_token(data_directory: &Path) -> anyhow::Result<()> {
    let path = data_directory.join(TOKEN_FILE);
    let token = std::fs::read_to_string(&path).with_context(|| {
        format!("cannot read {}; the service generates it only if it needs a token and has no --token", path.display())
    })?;
    Ok(writeln!(std::io::stdout(), "{}", token.trim())?)
}

/// Returns the token stored in the data directory, generating it if there is none.
fn load_or_generate_token(config: &Config) -> anyhow::Result<String> {
    let path = config.storage.data_dir.join(TOKEN_FILE);
    match std::fs::read_to_string(&path) {
        Ok(text) => {
            tracing::info!("clients need the token in {}; `neurond token` prints it", path.display());
            return crate::config::parse_token(text.trim()).map_err(anyhow::Error::msg);
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error.into()),
    }
    // `NamedTempFile` creates the file with owner-only permissions.
    let (token, mut file) = (generate_id(), tempfile::NamedTempFile::new_in(&config.storage.data_dir)?);
    writeln!(file, "{token}")?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    // If standard error is not a terminal it is a log, which may be retained and shared.
    if std::io::stderr().is_terminal() {
        eprintln!("Clients must send `Authorization: Bearer {token}`.");
    }
    tracing::info!("generated a token for clients in {}; `neurond token` prints it", path.display());
    Ok(token)
}
