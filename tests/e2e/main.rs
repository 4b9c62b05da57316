//! Tests that drive the real executable, a file for each feature.

mod enforcement;
mod heartbeat;
mod http;
mod library;
mod loading;
mod logs;
mod pacing;
mod plugins;
mod postgres;
mod service;
mod state;
mod stopping;
mod support;
