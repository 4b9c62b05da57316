//! Flags and environment variables, made from the settings' declarations.

use std::path::Path;

use anyhow::bail;
use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches};

use crate::config::{HostSettings, Input, LoopSettings, Setting, Shape};

/// The settings that were given on the command line or in the environment.
#[derive(Clone, Default)]
pub struct Given(Vec<(&'static str, Input)>);

pub fn loop_flags() -> impl Iterator<Item = Arg> {
    LoopSettings::ALL.iter().map(|setting| match setting.key {
        "args" => Arg::new("args").value_name("ARGS").num_args(0..).last(true).help("Arguments for the plugin"),
        _ => flag(setting).help_heading("Loop settings (for a single plugin)"),
    })
}

/// The flags of the host's settings for which `wanted` holds.
pub fn host_flags(wanted: fn(&str) -> bool) -> impl Iterator<Item = Arg> {
    HostSettings::ALL.iter().filter(move |setting| wanted(setting.key)).map(|setting| {
        let variable = format!("WASM_ITERATE_{}", setting.key.to_uppercase().replace('-', "_"));
        let flag = flag(setting).env(variable).hide_env_values(true).help_heading("Host settings");
        match setting.key {
            "graceful-shutdown-timeout" => flag.visible_alias("graceful-shutdown-timeout-seconds"),
            "trusted-key" => flag.value_delimiter(','),
            _ => flag,
        }
    })
}

fn flag<T: Default>(setting: &Setting<T>) -> Arg {
    let default = setting.default_text().map_or_default(|text| format!(" [default: {text}]"));
    let flag = Arg::new(setting.key)
        .long(setting.key)
        .value_name(setting.placeholder)
        .help(format!("{}{default}", setting.help()));
    match setting.shape {
        Shape::List | Shape::Variables | Shape::Headers => flag.action(ArgAction::Append),
        Shape::Switch => {
            flag.num_args(0..=1).require_equals(true).default_missing_value("true").overrides_with(setting.key)
        }
        Shape::Word(words) => {
            flag.value_parser(PossibleValuesParser::new(words)).ignore_case(true).overrides_with(setting.key)
        }
        _ => flag.allow_negative_numbers(true).overrides_with(setting.key),
    }
}

impl Given {
    pub fn new<T>(settings: &[Setting<T>], matches: &ArgMatches) -> Self {
        let given = |setting: &Setting<T>| {
            let mut values = matches.try_get_many::<String>(setting.key).ok()??.cloned().map(Input::Text);
            let is_list = matches!(setting.shape, Shape::List | Shape::Variables | Shape::Headers);
            Some((setting.key, if is_list { Input::List(values.collect()) } else { values.next()? }))
        };
        Self(settings.iter().filter_map(given).collect())
    }

    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(key, _)| *key)
    }

    /// Sets what was given, and gives each key that could not be set with its problem.
    pub fn apply<T>(&self, settings: &[Setting<T>], target: &mut T) -> Vec<(&'static str, String)> {
        let apply = |(key, input): &(&'static str, Input)| {
            let setting = settings.iter().find(|setting| setting.key == *key)?;
            Some((*key, (setting.apply)(target, input, Path::new("")).err()?))
        };
        self.0.iter().filter_map(apply).collect()
    }

    /// The host's settings: those of a file, if there is one, under what was given.
    pub fn host(&self, mut from_file: HostSettings) -> anyhow::Result<HostSettings> {
        let mut problems = self.apply(HostSettings::ALL, &mut from_file);
        problems.extend(from_file.problems());
        refuse(&problems).map(|()| from_file)
    }
}

pub fn refuse(problems: &[(&str, String)]) -> anyhow::Result<()> {
    if !problems.is_empty() {
        bail!(problems.iter().map(|(key, problem)| format!("--{key}: {problem}")).collect::<Vec<_>>().join("\n"));
    }
    Ok(())
}

/// Lets a struct of derived arguments hold flags that are made at run time.
macro_rules! flag_group {
    ($name:ident, $settings:ty, $flags:expr) => {
        #[derive(Clone)]
        pub struct $name(pub $crate::cli::flags::Given);

        impl clap::FromArgMatches for $name {
            fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
                Ok(Self($crate::cli::flags::Given::new(<$settings>::ALL, matches)))
            }

            fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
                Self::from_arg_matches(matches).map(|given| *self = given)
            }
        }

        impl clap::Args for $name {
            fn augment_args(command: clap::Command) -> clap::Command {
                command.args($flags)
            }

            fn augment_args_for_update(command: clap::Command) -> clap::Command {
                Self::augment_args(command)
            }
        }
    };
}

flag_group!(LoopFlags, LoopSettings, loop_flags());
flag_group!(HostFlags, HostSettings, host_flags(|_| true));
flag_group!(
    StoreFlags,
    HostSettings,
    host_flags(|key| matches!(key, "data-dir" | "state-store" | "namespace")).map(|flag| flag.global(true))
);
flag_group!(
    AddressFlags,
    HostSettings,
    host_flags(|key| key == "data-dir").chain(
        host_flags(|key| key == "listen")
            .map(|flag| flag.help("The address of the host to ask, if not the one in its data-dir"))
    )
);
flag_group!(
    CacheFlags,
    HostSettings,
    host_flags(|key| matches!(key, "cache-dir" | "max-compile-time" | "max-compile-memory"))
);
flag_group!(LogFlags, HostSettings, host_flags(|key| matches!(key, "log-format" | "log-level")));
