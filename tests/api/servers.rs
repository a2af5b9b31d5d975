//! The PostgreSQL and S3 servers that `tests/with-servers` provides, and a proxy that simulates their outages.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

pub type EnvironmentVariables = Vec<(String, String)>;

/// Returns the environment variables for an empty database and an empty bucket prefix; `None` without servers.
pub fn create_shared_storage() -> Option<EnvironmentVariables> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let postgres = format!("postgres://neurond@{}", std::env::var("NEUROND_TEST_POSTGRES").ok()?);
    let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
    let create = Command::new("psql")
        .args(["-q", &format!("{postgres}/postgres"), "-c", &format!("CREATE DATABASE {name}")])
        .status();
    assert!(create.unwrap().success());
    let endpoint = std::env::var("AWS_ENDPOINT").unwrap();
    assert!(endpoint.starts_with("http://127.0.0.1:"));
    let variables = [
        ("NEUROND_DATABASE_URL", format!("{postgres}/{name}")),
        ("NEUROND_BLOB_URL", format!("s3://test/{name}")),
        ("NEUROND_LEASE_SECONDS", "3".into()),
        ("AWS_ENDPOINT", endpoint),
        ("AWS_ACCESS_KEY_ID", "dummy".into()),
        ("AWS_SECRET_ACCESS_KEY", "dummy-secret".into()),
    ];
    Some(variables.map(|(name, value)| (name.into(), value)).into())
}

pub fn get_environment_variable<'a>(variables: &'a EnvironmentVariables, name: &str) -> &'a str {
    &variables.iter().find(|(other, _)| other == name).unwrap().1
}

pub fn count_objects(variables: &EnvironmentVariables) -> usize {
    let prefix = get_environment_variable(variables, "NEUROND_BLOB_URL").rsplit('/').next().unwrap();
    let url = format!("{}/test?list-type=2&prefix={prefix}%2F", get_environment_variable(variables, "AWS_ENDPOINT"));
    let signing_arguments = [
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "-u",
        "dummy:dummy-secret",
        "-H",
        "x-amz-content-sha256: UNSIGNED-PAYLOAD",
    ];
    let list = Command::new("curl").args(["-fsS", "--noproxy", "*", &url]).args(signing_arguments).output().unwrap();
    assert!(list.status.success(), "{list:?}");
    String::from_utf8_lossy(&list.stdout).matches("<Key>").count()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProxyConnectionState {
    Up,
    /// The proxy closes all connections.
    Down,
    /// The proxy discards all data without closing connections.
    Unresponsive,
}

pub struct FaultProxy {
    pub address: String,
    state: Arc<Mutex<(ProxyConnectionState, Vec<TcpStream>)>>,
}

impl FaultProxy {
    pub fn start_proxy(target: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap().to_string(),
            state: Arc::new(Mutex::new((ProxyConnectionState::Up, Vec::new()))),
        };
        let state = proxy.state.clone();
        std::thread::spawn(move || {
            for client in
                listener.incoming().flatten().filter(|_| state.lock().unwrap().0 != ProxyConnectionState::Down)
            {
                let server = TcpStream::connect(&target).unwrap();
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, state) = (from.try_clone().unwrap(), to.try_clone().unwrap(), state.clone());
                    std::thread::spawn(move || {
                        forward_bytes(from, to, &|| state.lock().unwrap().0 == ProxyConnectionState::Up)
                    });
                }
                state.lock().unwrap().1.push(client);
            }
        });
        proxy
    }

    pub fn set_connection_state(&self, link: ProxyConnectionState) {
        let (current_link, connections) = &mut *self.state.lock().unwrap();
        *current_link = link;
        if link != ProxyConnectionState::Unresponsive {
            connections.drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
        }
    }
}

fn forward_bytes(mut source: TcpStream, mut destination: TcpStream, is_forwarding_enabled: &dyn Fn() -> bool) {
    use std::io::{Read, Write};
    let mut bytes = [0; 1 << 14];
    destination.set_nodelay(true).unwrap();
    while let Ok(count @ 1..) = source.read(&mut bytes) {
        if is_forwarding_enabled() && destination.write_all(&bytes[..count]).is_err() {
            break;
        }
    }
    drop(destination.shutdown(Shutdown::Both));
}
