//! Tests that drive the real executable, a file for each feature.

mod admin;
mod compiling;
mod enforcement;
mod fleet;
mod giving_up;
mod heartbeat;
mod http;
mod library;
mod limits;
mod loading;
mod logs;
mod manual;
mod neighbours;
mod outages;
mod pacing;
mod plugins;
mod postgres;
mod reload;
mod scaffolds;
mod secrets;
mod service;
mod shipping;
mod soak;
mod state;
mod stopping;
mod support;
