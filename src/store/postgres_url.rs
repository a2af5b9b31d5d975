//! Rewrites a `--database-url` so that sqlx interprets it as libpq does.

use std::path::Path;

use anyhow::{Context, ensure};
use url::Url;

/// The query parameters that sqlx supports. sqlx logs any other parameter with its value, which may be a password.
const KNOWN_PARAMETERS: [&str; 19] = [
    "sslmode",
    "ssl-mode",
    "sslrootcert",
    "ssl-root-cert",
    "ssl-ca",
    "sslcert",
    "ssl-cert",
    "sslkey",
    "ssl-key",
    "statement-cache-capacity",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
    "options[",
];

pub(super) fn prepare_postgres_url(text: &str) -> anyhow::Result<String> {
    ensure!(text.starts_with("postgres://") || text.starts_with("postgresql://"), "it must start with postgres://");
    let mut url = Url::parse(text).context("it is not a valid URL")?;
    let is_known = |name: &str| KNOWN_PARAMETERS.contains(&name.split_inclusive('[').next().unwrap_or(name));
    let (mut parameters, unknown): (Vec<(String, String)>, Vec<_>) =
        url.query_pairs().into_owned().partition(|(name, _)| is_known(name));
    if !unknown.is_empty() {
        // Part of a password with an unescaped `&` is parsed as a name, so the names are not logged either.
        tracing::warn!("{} parameter(s) of --database-url are not supported, and are ignored", unknown.len());
    }
    let find_setting = |names: &[&str], variable: &str| {
        let given = parameters.iter().rev().find(|(name, _)| names.contains(&name.as_str()));
        given.map(|(_, value)| value.clone()).or_else(|| std::env::var(variable).ok())
    };
    let mode = find_setting(&["sslmode", "ssl-mode"], "PGSSLMODE").unwrap_or_default().to_lowercase();
    let root_certificate = find_setting(&["sslrootcert", "ssl-root-cert", "ssl-ca"], "PGSSLROOTCERT")
        .or_else(find_default_root_certificate);
    // With a root certificate, libpq verifies the server under `require` too. sqlx does so only in the verify modes.
    if let Some(path) = root_certificate.filter(|_| ["require", "verify-ca", "verify-full"].contains(&&*mode)) {
        parameters.push(("sslrootcert".into(), path));
        parameters.push(("sslmode".into(), if mode == "require" { "verify-ca".into() } else { mode }));
    }
    url.query_pairs_mut().clear().extend_pairs(parameters);
    Ok(url.into())
}

fn find_default_root_certificate() -> Option<String> {
    let path = Path::new(&std::env::var_os("HOME")?).join(".postgresql/root.crt");
    path.exists().then(|| path.to_string_lossy().into_owned())
}
