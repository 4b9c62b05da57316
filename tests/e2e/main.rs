//! Tests that drive the real executable, a file for each feature.

mod admin;
mod enforcement;
mod fleet;
mod heartbeat;
mod http;
mod library;
mod limits;
mod loading;
mod logs;
mod manual;
mod pacing;
mod plugins;
mod postgres;
mod reload;
mod scaffolds;
mod service;
mod shipping;
mod soak;
mod state;
mod stopping;
mod support;
