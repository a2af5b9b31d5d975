//! Drives the real binary over HTTP on loopback.

mod access;
mod automatic;
mod cluster;
mod commands;
mod datasets;
mod diagnosis;
mod docs;
mod errors;
mod evaluation;
#[cfg(target_os = "linux")]
mod faults;
mod formats;
mod golden;
mod inference;
mod jobs;
mod limits;
mod models;
mod predictions;
mod reading;
mod recovery;
mod servers;
mod service;
mod serving;
mod spelling;
mod stored;
mod studies;
mod tables;
mod training;
mod uploads;
