//! Opens the object store: a local directory or an S3 bucket.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use url::Url;

/// A client with a short timeout, and a client with a long timeout for large writes.
type ObjectStoreClients = (Arc<dyn ObjectStore>, Arc<dyn ObjectStore>);

pub(super) fn open_directory(directory: &Path) -> anyhow::Result<ObjectStoreClients> {
    std::fs::create_dir_all(directory)?;
    let store = Arc::new(LocalFileSystem::new_with_prefix(directory)?.with_fsync(true));
    Ok((store.clone(), store))
}

pub(super) fn parse_directory_url(url: &Url) -> anyhow::Result<PathBuf> {
    url.to_file_path().ok().filter(|_| url.scheme() == "file").context("a directory is file:// and an absolute path")
}

pub(super) async fn open_url(url: &Url, ambient_credentials: bool) -> anyhow::Result<ObjectStoreClients> {
    match url.scheme() {
        "file" => open_directory(&parse_directory_url(url)?),
        "s3" => open_bucket(url, ambient_credentials).await,
        _ => bail!("it must start with s3:// or file://"),
    }
}

async fn open_bucket(url: &Url, ambient_credentials: bool) -> anyhow::Result<ObjectStoreClients> {
    let builder = AmazonS3Builder::from_env().with_bucket_name(url.host_str().context("it names no bucket")?);
    let get_setting = |key| builder.get_config_value(&key);
    // Without keys, the library would request credentials from the cloud metadata endpoint.
    ensure!(
        ambient_credentials || get_setting(AmazonS3ConfigKey::AccessKeyId).is_some(),
        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give --s3-ambient-credentials to use the machine's or the pod's role"
    );
    let is_plain_http = [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint]
        .into_iter()
        .filter_map(get_setting)
        .any(|endpoint| endpoint.starts_with("http://"));
    // An outage of the object store must be detected within five seconds of a request.
    let retries = RetryConfig { max_retries: 3, retry_timeout: Duration::from_millis(800), ..RetryConfig::default() };
    let (builder, prefix) = (
        builder.with_allow_http(is_plain_http).with_retry(retries),
        object_store::path::Path::from_url_path(url.path())?,
    );
    let build_client = |read_timeout: &str| {
        let timeouts = [
            (ClientConfigKey::ConnectTimeout, "2s"),
            (ClientConfigKey::ReadTimeout, read_timeout),
            (ClientConfigKey::Timeout, "1h"),
        ];
        let configured_builder = timeouts.into_iter().fold(builder.clone(), |builder, (key, timeout)| {
            builder.with_config(AmazonS3ConfigKey::Client(key), timeout)
        });
        configured_builder.build().map(|bucket| Arc::new(PrefixStore::new(bucket, prefix.clone())))
    };
    // The read timeout includes the time to send the request body.
    let (short_timeout_client, long_timeout_client) = (build_client("3s")?, build_client("120s")?);
    short_timeout_client.list_with_delimiter(Some(&"none".into())).await.context("the bucket cannot be listed")?;
    Ok((short_timeout_client, long_timeout_client))
}
